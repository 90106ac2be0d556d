"""Stores a workflow whole or not at all.

A workflow leaves its dispatch with every job waiting, followed by its *starter*: a follow-up that
signals the first job. In that form it can be stored piece by piece, as long as the starter comes
last. Where one write can hold all of it, `started` saves the starter's round trips.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from queuekit.contracts import BATCH_JOBS, Attempts, Backend, Envelope, Settlement, Signal, Wait
from queuekit.contracts.batching import batches, chunks
from queuekit.contracts.queues import side_queue
from queuekit.contracts.workflow import BATCH, Link, Span, first_id, pages
from queuekit.errors import OutcomeUnknown, QueueError
from queuekit.lifecycle import cancelling, once, previous
from queuekit.lifecycle.batch_state import FULL_WEIGHT, MEMBERS_STARTED, STARTED, read_plan
from queuekit.lifecycle.follow_ups import FOLLOW_UP, FollowUp, read_follow_up
from queuekit.lifecycle.settler import Settler

_GUARD_SECONDS = 3600.0
"""If a stored workflow is not started within this many seconds, its producer counts as dead."""
_START_REMEMBERED = 7 * 86400.0


def starter(head: Link, jobs: Span) -> Envelope:
    work = FollowUp(signals=[previous.start_signal(head)], starts=jobs)
    return work.as_job(head.queue, starter_id(jobs.first))


def units(jobs: Sequence[Envelope]) -> Iterator[tuple[Sequence[Envelope], bool]]:
    """Split dispatched jobs into workflows and the runs of other jobs between them, in order.

    Each comes with whether it is a workflow.
    """
    start = 0
    for end in [n for n, job in enumerate(jobs, 1) if job.name == FOLLOW_UP]:
        span = read_follow_up(jobs[end - 1].payload).starts
        first = end - 1 - span.size if span else -1
        if span and first >= start and jobs[first].id == span.first:
            if first > start:
                yield jobs[start:first], False
            yield jobs[first:end], True
            start = end
    if start < len(jobs):
        yield jobs[start:], False


def started(workflow: Sequence[Envelope]) -> list[Envelope]:
    """The workflow without its starter, as it is once every job that can start has started."""
    jobs = {job.id: job for job in workflow[:-1]}
    heads = [workflow[0].id]
    for id in heads:
        job = jobs[id]
        assert job.wait
        if job.name == BATCH:
            members = read_plan(job.payload).members
            heads += [id for span in members.heads for id in span.ids()]
            wait = Wait(min(members.size, FULL_WEIGHT)) if members.size else None
            jobs[id] = replace(job, attempts=STARTED, wait=wait)
        else:
            jobs[id] = replace(job, delay=job.wait.delay, at=job.wait.not_before, wait=None)
    return list(jobs.values())


def all_started(jobs: Sequence[Envelope]) -> list[Envelope]:
    """Apply `started` to each workflow here. All the jobs must be stored in one transaction."""
    return [
        job for unit, is_workflow in units(jobs) for job in (started(unit) if is_workflow else unit)
    ]


def store_whole(store: Backend, workflow: Sequence[Envelope], *, may_erase: bool = True) -> None:
    """Store a workflow in one write if it fits, and otherwise as `_store_guarded` describes.

    It is started, unless its first job awaits a commit. Pass `may_erase=False` if, after an error,
    the workflow may still reach this store by way of another.
    """
    jobs, first = workflow[:-1], workflow[0]
    awaits_commit = bool(first.wait and first.wait.fails)
    span, queue = Span(first.id, len(jobs)), side_queue(first.queue)
    marker = once.marker(starter_id(first.id), _START_REMEMBERED)
    in_reach = all(store.reaches(queue, other) for other in {job.queue for job in jobs})
    if not in_reach or len(list(batches(jobs))) > 1:
        if awaits_commit:
            _store_guarded(store, jobs[1:], span, Settlement(queue, jobs=[first]), may_erase)
            return
        signals = read_follow_up(workflow[-1].payload).signals
        last = Settlement(queue, signals=signals, results=[marker])
        if _store_guarded(store, jobs, span, last, may_erase):
            start_members(store, workflow)
    elif awaits_commit:
        store.push(jobs)
    elif may_erase:
        _push_started(store, workflow)
    else:  # If the reply is lost, the marker keeps the other store's copy from starting it again.
        store.settle(Settlement(queue, jobs=started(workflow), results=[marker]))


def _push_started(store: Backend, workflow: Sequence[Envelope]) -> None:
    """Push a workflow in one write, with its first jobs ready.

    After a lost reply, the workflow may be under way. A second push would then bring back its
    finished jobs, some of which would wait for ever. So a lost reply is noted in the starter's
    `attempts`, and a resend first checks whether the workflow has arrived.
    """
    starter = workflow[-1]
    if starter.attempts and _has_arrived(store, workflow[:-1]):
        return
    try:
        store.push(started(workflow))
    except OutcomeUnknown:
        starter.attempts = Attempts(count=1)
        raise


def _has_arrived(store: Backend, jobs: Sequence[Envelope]) -> bool:
    """Whether the store has any of the workflow's jobs, or the result of its first batch.

    A chain of plain jobs can finish without such a trace. It is then stored again as a whole.
    """
    if store.find([job.id for job in jobs], small=True):
        return True
    first_batch = next((job for job in jobs if job.name == BATCH), None)
    return bool(first_batch and store.read_results([first_batch.id]))


def _store_guarded(
    store: Backend, jobs: Sequence[Envelope], span: Span, last: Settlement, may_erase: bool
) -> bool:
    """Store waiting jobs, and then make the last write, without which none of them can start.

    A *guard* is stored first, and removed in that last write. If the caller dies in between, the
    guard's wait runs out and it erases the jobs. Without `may_erase` it fails instead.

    Returns False if an earlier call has done all this, although its caller did not hear of that.
    """
    queue, guard = last.queue, guard_of(last.queue, span)
    guard.wait = Wait(seconds=_GUARD_SECONDS, fails=not may_erase)
    unless_started = once.marker(starter_id(span.first), 0)
    if store.settle(Settlement(queue, jobs=[guard], results=[unless_started])).taken:
        return False
    try:
        for some in batches(jobs):
            store.push(some)
        conflicts = store.settle(replace(last, removed=[guard.id]))
    except OutcomeUnknown:
        raise
    except QueueError:
        with suppress(QueueError):
            erase(store, queue, span)
        raise
    if conflicts and not conflicts.taken:
        erase(store, queue, span)
        raise QueueError(
            "The workflow was not dispatched, because storing it took over an hour. Dispatch it "
            "again, or let a member of a batch add the others with current_batch().add()."
        )
    return not conflicts


def start_members(store: Backend, workflow: Sequence[Envelope]) -> None:
    """Make the members ready, if the workflow begins with a batch that has just been signalled.

    A worker would do that too. But until they are ready they are no backlog, and whatever starts
    workers by the backlog would start none.
    """
    if workflow[0].name != BATCH:
        return
    with suppress(QueueError):
        if any(not job.cancelled for job in store.find([workflow[0].id], small=True)):
            at_once = (job for job in started(workflow) if not job.wait or job.attempts)
            for some in chunks([Signal(job.queue, job.id) for job in at_once][1:]):
                store.signal(some)
            store.signal([Signal(workflow[0].queue, workflow[0].id, MEMBERS_STARTED, weight=0)])


def withdraw(store: Backend, workflow: Sequence[Envelope]) -> None:
    """Delete a workflow that has not been started, or as much of it as was stored."""
    first, span = workflow[0], Span(workflow[0].id, len(workflow) - 1)
    # A guard replaces the first job, so that no part of the workflow can be started meanwhile.
    store.settle(Settlement(first.queue, removed=[first.id], jobs=[guard_of(first.queue, span)]))
    erase(store, first.queue, span)


def guard_of(queue: str, span: Span) -> Envelope:
    """A job that erases the others, unless it is removed before its wait runs out."""
    guard = FollowUp(erase=[span]).as_job(queue, _guard_id(span))
    guard.wait = Wait(seconds=_GUARD_SECONDS)
    return guard


def remove_guard(store: Backend, queue: str, span: Span) -> None:
    for state in ("waiting", "failed"):
        if store.remove(side_queue(queue), state, [_guard_id(span)]):
            return


def first_and_guard(id: str) -> tuple[str, str]:
    """The ids of the two jobs of this one's workflow that can be waiting for its producer."""
    return first_id(id), _guard_id(Span(id, 1))


def erase(store: Backend, queue: str, span: Span) -> None:
    for ids in pages([span], BATCH_JOBS):
        cancelling.discard(Settler(store), ids, record=False)
    remove_guard(store, queue, span)


def starter_id(id: str) -> str:
    """Return the id of a workflow's starter, given the id of any of its jobs."""
    return id[:-8] + "ffffffff"


def _guard_id(span: Span) -> str:
    return span.first[:-8] + "fffffffe"
