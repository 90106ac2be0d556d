"""Stores a workflow whole or not at all.

A workflow leaves its dispatch with every job waiting, followed by its *starter*: a follow-up that
signals the first job. In that form it can be stored piece by piece, as long as the starter comes
last. Where one write can hold all of it, `started` saves the starter's round trips.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from queuekit.contracts import BATCH_JOBS, Backend, Envelope, Settlement, Signal, Wait
from queuekit.contracts.batching import batches, chunks
from queuekit.contracts.queues import side_queue
from queuekit.contracts.workflow import Link, Span, pages
from queuekit.errors import OutcomeUnknown, QueueError
from queuekit.lifecycle import cancelling, once, previous
from queuekit.lifecycle.batch_state import BATCH, FULL_WEIGHT, STARTED, read_plan
from queuekit.lifecycle.follow_ups import FOLLOW_UP, FollowUp, read_follow_up
from queuekit.lifecycle.settler import Settler

_GUARD_SECONDS = 3600.0
"""A workflow that is not started within so long of being stored has lost its producer."""
_START_REMEMBERED = 7 * 86400.0


def starter(head: Link, jobs: Span) -> Envelope:
    work = FollowUp(signals=[previous.start_signal(head)], starts=jobs)
    return work.as_job(head.queue, _starter_id(jobs))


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
    """For jobs that are all stored in one transaction."""
    return [
        job for unit, is_workflow in units(jobs) for job in (started(unit) if is_workflow else unit)
    ]


def store_whole(store: Backend, workflow: Sequence[Envelope], *, may_erase: bool = True) -> None:
    """In one write if it fits into one, and otherwise as `store_and_signal` does."""
    jobs, first = workflow[:-1], workflow[0].queue
    in_reach = all(store.reaches(first, queue) for queue in {job.queue for job in jobs})
    if in_reach and len(list(batches(jobs))) == 1:
        store.push(started(workflow))
        return
    work = read_follow_up(workflow[-1].payload)
    assert work.starts
    store_and_signal(store, jobs, work.starts, work.signals[0], may_erase=may_erase)
    # A worker would start a batch's members too. But until they are ready they are no backlog, and
    # whatever starts workers by the backlog would start none.
    at_once = (job for job in started(workflow) if not job.wait or job.attempts)
    with suppress(QueueError):
        for some in chunks([Signal(job.queue, job.id) for job in at_once][1:]):
            store.signal(some)


def store_and_signal(
    store: Backend, jobs: Sequence[Envelope], span: Span, signal: Signal, *, may_erase: bool = True
) -> None:
    """Store waiting jobs, and then send the signal that leads to their start.

    A *guard* is stored first, and removed in the same write that sends the signal. If the caller
    dies in between, the guard's wait runs out and it erases the jobs. Without `may_erase` it fails
    instead, which is for jobs that may still be started from another store.
    """
    queue, marker = side_queue(signal.queue), once.marker(_starter_id(span), _START_REMEMBERED)
    guard = FollowUp(erase=[span]).as_job(queue, _guard_id(span))
    guard.wait = Wait(seconds=_GUARD_SECONDS, fails=not may_erase)
    if store.settle(Settlement(queue, jobs=[guard], results=[once.marker(marker.id, 0)])).taken:
        return  # An earlier call has sent the signal, although its caller did not hear of that.
    try:
        for some in batches(jobs):
            store.push(some)
        conflicts = store.settle(
            Settlement(queue, removed=[guard.id], signals=[signal], results=[marker])
        )
    except OutcomeUnknown:
        raise
    except QueueError:
        with suppress(QueueError):
            _erase(store, queue, span)
        raise
    if conflicts and not conflicts.taken:
        _erase(store, queue, span)
        raise QueueError(
            "The workflow was not dispatched, because storing it took over an hour. Dispatch it "
            "again, or let a member of a batch add the others with current_batch().add()."
        )


def remove_guard(store: Backend, queue: str, span: Span) -> None:
    for state in ("waiting", "failed"):
        if store.remove(side_queue(queue), state, [_guard_id(span)]):
            return


def _erase(store: Backend, queue: str, span: Span) -> None:
    for ids in pages([span], BATCH_JOBS):
        cancelling.discard(Settler(store), ids, record=False)
    remove_guard(store, queue, span)


def _starter_id(span: Span) -> str:
    return span.first[:-8] + "ffffffff"


def _guard_id(span: Span) -> str:
    return span.first[:-8] + "fffffffe"
