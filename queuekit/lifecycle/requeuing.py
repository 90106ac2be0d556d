"""Gives a job that was dispatched without its code the key and group that it declares."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

from queuekit.contracts import (
    BATCH_JOBS,
    Backend,
    Envelope,
    Filter,
    Outcome,
    Reserved,
    StoredJob,
    grouping,
    retry,
    uniqueness,
)
from queuekit.contracts.batching import pages
from queuekit.contracts.spec import Target, read_headers
from queuekit.ids import new_stamp, time_of
from queuekit.lifecycle import debouncing, refusals

_TO_THE_BACK = 1e-6
_FIRST_READY = 100
"""A job that was handed back is looked for among so many of the first ready ones."""


def with_key_and_group(job: Reserved, target: Target, key: str, group: str) -> Outcome:
    """Return the outcome that replaces a job with a copy which has this key and group."""
    # The other jobs of a workflow know this one by its queue, and Celery has its own routes.
    headers = read_headers(job.headers)
    queue = job.queue if headers.place or headers.task_id else target.queue
    successor = Envelope(job.id, queue, job.name, job.payload, job.headers, target.priority)
    successor.attempts, successor.key, successor.group = job.attempts, key, group
    if debouncing.is_debounced(key):
        micros = uniqueness.dispatched_at(key) or _dispatched_at(job) or new_stamp()
        successor.key = uniqueness.with_stamp(key, uniqueness.Stamp(micros, may_be_late=True))
        successor.delay = target.delay
    elif key and not (job.key or key.startswith(uniqueness.FREED) or grouping.is_ordered(group)):
        # In its old place it would run, and free the key, before its duplicates had been seen.
        successor.delay = _TO_THE_BACK
    return Outcome(job, "replace", successor=successor)


def place_successors(
    store: Backend, outcomes: Sequence[Outcome], is_ordered: Callable[[str], bool]
) -> tuple[list[Reserved], list[Outcome]]:
    """Give the successors their jobs' priorities, and push those that belong in another queue.

    Returns the jobs that are now stored there too, and the outcomes of all the others.
    `is_ordered` says whether the job of a name declares an ordered group.
    """
    replacing = sorted((each for each in outcomes if each.successor), key=lambda o: _order(o.job))
    if not replacing:
        return [], list(outcomes)
    jobs = [each.job for each in replacing]
    priorities = {job.id: job.priority for job in store.find([j.id for j in jobs], small=True)}
    early = _too_early(store, [job for job in jobs if job.ready_at], priorities, is_ordered)
    sent, staying = [], [each for each in outcomes if not each.successor]
    for outcome in replacing:
        job, successor = outcome.job, outcome.successor
        assert successor
        if not grouping.is_ordered(successor.group):
            successor.priority = priorities.get(job.id, successor.priority)
        if job.id in early:
            staying.append(retry.hand_back(job))
        elif successor.queue == job.queue:
            staying.append(outcome)
        elif error := refusals.push_even_if_full(store, successor):
            staying.append(refusals.failure(job, error))
        else:
            sent.append(job)
    return sent, staying


def _too_early(
    store: Backend,
    jobs: Sequence[Reserved],
    priorities: dict[str, int],
    is_ordered: Callable[[str], bool],
) -> set[str]:
    """The ids of the jobs that must not join their ordered groups yet.

    An earlier job that still lacks its group may belong to the same one. Another runner has it, or
    has just handed it back, so it is either running or ahead of them among the ready jobs.
    """
    if not jobs:
        return set()
    own, last = {job.id for job in jobs}, max(map(_order, jobs))
    others = [
        (_order(other), other)
        for other in _running_or_first(store, jobs[0].queue)
        if not other.group and other.id not in own and is_ordered(other.name)
        if _order(other) < last
    ]

    def is_ahead(other: StoredJob, job: Reserved) -> bool:
        place = -priorities.get(job.id, 0), round(job.ready_at * 1e6), job.id
        return (
            other.state == "running" or (-other.priority, round(other.at * 1e6), other.id) < place
        )

    return {
        job.id
        for job, order in zip(jobs, map(_order, jobs), strict=True)
        if any(earlier < order and is_ahead(other, job) for earlier, other in others)
    }


def _running_or_first(store: Backend, queue: str) -> Iterator[StoredJob]:
    """Yield the queue's running jobs and its first ready ones.

    The running jobs are read again at the end, to catch one that was reserved in between.
    """
    running = partial(store.scan, queue, "running", Filter(), BATCH_JOBS)
    yield from chain.from_iterable(pages(running))
    yield from store.browse(queue, "ready", 0, _FIRST_READY)
    yield from chain.from_iterable(pages(running))


def _order(job: Reserved | StoredJob) -> tuple[int, str]:
    return _dispatched_at(job), job.id


def _dispatched_at(job: Reserved | StoredJob) -> int:
    return read_headers(job.headers).stamp or round((time_of(job.id) or 0) * 1e6)
