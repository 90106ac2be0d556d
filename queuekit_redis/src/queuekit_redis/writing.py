"""The writes that store something: jobs, signals, settlements and blocks of history."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.json import encode

from queuekit.contracts import (
    Block,
    Conflicts,
    Envelope,
    Outcome,
    Reserved,
    Settlement,
    Signal,
    Signalled,
    grouping,
    uniqueness,
)
from queuekit.contracts.queues import main_queue
from queuekit.errors import ConnectionFailed, OutcomeUnknown
from queuekit_redis import encoding, history, memory
from queuekit_redis.encoding import Plan, PlannedOutcome, Values, decoded, micros
from queuekit_redis.scripts import DONE, FULL, UNLISTED
from queuekit_redis.store import Store
from queuekit_redis.transport import Argument, Call

Item = TypeVar("Item", Envelope, Signal)

_OVERHEAD = 150
"""About how many bytes Redis needs for a job, signal or result besides its own."""
_ACTIVE_IN_A_RUN = (uniqueness.FINISHED, uniqueness.DEBOUNCED)
"""The modes in which a running job holds its key or blocks it."""
_ID, _TOKEN = attrgetter("id"), attrgetter("token")


def push(store: Store, jobs: Sequence[Envelope], replicas: int) -> dict[str, str]:
    calls = [_push_call(queue, own) for queue, own in _by_main_queue(jobs).items()]
    replies = store.run_all(calls, replicas)
    if replies.count(DONE) == len(replies):
        return {}
    try:
        for n, call in enumerate(calls):
            replies[n] = memory.retry_refused(store, call, replies[n], replicas)
            if replies[n] == FULL:
                raise memory.explain(store, call[1])
    except ConnectionFailed as error:
        if any(reply not in (UNLISTED, FULL) for reply in replies):
            raise OutcomeUnknown(str(error)) from error
        raise
    return _duplicates(reply for reply in replies if reply != DONE)


def signal(store: Store, signals: Sequence[Signal], replicas: int) -> Signalled:
    calls = [_adding("signal", queue, (), own) for queue, own in _by_main_queue(signals).items()]
    replies = store.run_all(calls, replicas)
    absent = decoded(chain.from_iterable(ids for ids, _ in replies))
    return Signalled(absent, _duplicates(pairs for _, pairs in replies))


def settle(store: Store, settlement: Settlement) -> Conflicts:
    queue, values = settlement.queue, Values(first_position=4)
    plan = _plan(settlement, values)
    text = encode(plan)
    call: Call = "settle_plain" if plan.plain else "settle", queue, (text, "refuse", *values.items)
    reply = memory.retry_refused(store, call, store.run_all([call])[0])
    if reply == FULL:
        when_full = "frees" if memory.is_far_past_limit(store, queue) else "write"
        reply = store.run("settle", queue, text, when_full, *values.items)
    if reply in (FULL, UNLISTED):
        raise memory.explain(store, queue)
    return Conflicts() if reply == DONE else Conflicts(*map(decoded, reply))


def replace_history(store: Store, queue: str, keys: Sequence[str], block: Block | None) -> bool:
    args = encode(list(dict.fromkeys(keys))), *(history.encoded(block) if block else ())
    call = "replace_history", queue, args
    reply = memory.retry_refused(store, call, store.run_all([call])[0])
    if reply == FULL:
        raise memory.explain(store, queue)
    return bool(reply == DONE)


def ids_by_token(jobs: Iterable[Reserved]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for token, run in groupby(jobs, _TOKEN):
        ids.setdefault(token, []).extend(map(_ID, run))
    return ids


def _by_main_queue(items: Sequence[Item]) -> dict[str, Sequence[Item]]:
    """Each queue's items keep their order. Those of a main queue and its side queue may not."""
    if len(items) == 1:
        return {main_queue(items[0].queue): items}
    grouped: dict[str, list[Item]] = {}
    for queue, run in groupby(items, attrgetter("queue")):
        grouped.setdefault(main_queue(queue), []).extend(run)
    return dict(grouped)


def _push_call(main: str, jobs: Sequence[Envelope]) -> Call:
    queue = jobs[0].queue
    args: list[Argument] = []
    for job in jobs:
        if job.queue != queue or not encoding.is_plain(job):
            return _adding("push", main, jobs, ())
        args += job.id, encoding.record(job)
    return "push_plain", queue, args


def _adding(script: str, queue: str, jobs: Sequence[Envelope], signals: Sequence[Signal]) -> Call:
    values = Values(first_position=3)
    return script, queue, (encode(encoding.additions(jobs, signals, values)), *values.items)


def _duplicates(replies: Iterable[list[Any]]) -> dict[str, str]:
    return {id.decode(): holder.decode() for id, holder in chain.from_iterable(replies)}


def _plan(settlement: Settlement, values: Values) -> Plan:
    plan = Plan(ids_by_token(settlement.done))
    for job in settlement.done:
        if job.key or job.group or job.cancelled:
            if job.key[:1] in _ACTIVE_IN_A_RUN or grouping.has_limits(job.group):
                plan.holding[job.id] = job.key, job.group
            if job.cancelled:
                plan.known_cancelled[job.id] = True
    for outcome in settlement.outcomes:
        plan.outcomes.append(_planned(outcome, values))
        if outcome.job.cancelled:
            plan.known_cancelled[outcome.job.id] = True
    for job in settlement.refunds() if plan.holding or plan.outcomes else ():
        plan.refunds.append((grouping.group_name(job.group), micros(job.counted_until)))
    plan.removed, plan.consumed = list(settlement.removed), list(settlement.consumed)
    plan.unchanged = list(settlement.unchanged)
    if settlement.jobs or settlement.signals:
        _check_reach(settlement)
        plan.additions = encoding.additions(settlement.jobs, settlement.signals, values)
    for result in settlement.results:
        lifetime = micros(result.seconds)
        plan.results.append((result.id, lifetime, values.add(result.value) if lifetime > 0 else 0))
        if result.exclusive:
            plan.exclusive.append(result.id)
    if values.items:
        # A signal without a name is not stored.
        count = len(values.items) - sum(not each.name for each in settlement.signals)
        plan.adds, plan.overhead = sum(map(len, values.items)) + count * _OVERHEAD, _OVERHEAD
    # Attempts are not counted, because a full store must be able to retry and to fail its jobs.
    for outcome, planned in zip(settlement.outcomes, plan.outcomes, strict=True):
        planned.attempts = values.add_attempts(outcome.attempts)
    if block := settlement.history:
        plan.history = min(map(values.add, history.encoded(block)))
    others = plan.outcomes or plan.removed or plan.consumed or plan.additions
    plan.plain = not (others or plan.holding or plan.known_cancelled)
    return plan


def _planned(outcome: Outcome, values: Values) -> PlannedOutcome:
    action, successor, wait = outcome.action, outcome.successor, outcome.wait
    if (action == "replace" and not successor) or (action == "wait" and not wait):
        raise ValueError(f"The outcome {action!r} of job {outcome.job.id} lacks what it needs.")
    return PlannedOutcome(
        outcome.job.id,
        outcome.job.token,
        action,
        delay=encoding.optional_micros(outcome.delay),
        failure=outcome.failure,
        successor=encoding.placement(successor, values) if successor else None,
        wait=encoding.stored_wait(wait, takes_key=False) if wait else None,
    )


def _check_reach(settlement: Settlement) -> None:
    queues = {job.queue for job in settlement.jobs} | {each.queue for each in settlement.signals}
    for queue in queues:
        if main_queue(queue) != main_queue(settlement.queue):
            raise ValueError(
                f"A settlement of {settlement.queue!r} cannot reach the queue {queue!r} on Redis."
            )
