"""What a move does for durable jobs, besides carrying them with their signals."""

import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from queuekit.admin.moving.transit import Transit
from queuekit.contracts import (
    BATCH_JOBS,
    Backend,
    Envelope,
    Filter,
    Settlement,
    Signal,
    StoredJob,
    Unchanged,
    Wait,
)
from queuekit.contracts.batching import pages, sized
from queuekit.contracts.queues import EVENTS, is_internal
from queuekit.errors import WriteRefused
from queuekit.lifecycle import previous
from queuekit.lifecycle.durable import events, saved
from queuekit.lifecycle.durable.waiting import awaited_by
from queuekit.lifecycle.follow_ups import FollowUp

_UNTIL_WHOLE = Wait(weight=1_000_000)
"""No signals of a durable job weigh so much, so only one without a name ends this wait."""


def carry_in_parts(transit: Transit, job: Envelope, seen: Unchanged) -> bool:
    """Move a job that has more signals than fit into one write. False if it has changed meanwhile.

    The destination gets a copy that cannot run, and then the signals. The write that takes the job
    out of the source stores a follow-up which lets the copy go on. The job then starts again from
    the top, and so takes up any wait. After an interruption, the next move replaces the copy.
    """
    source, destination, queue = transit.source, transit.destination, job.queue
    transit.announce()
    signals = list(previous.stored_signals(source, queue, [job.id]))
    copy = replace(job, wait=None if job.failed else _UNTIL_WHOLE)
    remove_copy = partial(
        destination.remove, queue, "failed" if job.failed else "waiting", [job.id]
    )
    remove_copy()
    try:
        destination.settle(Settlement(queue, jobs=[copy]))
        for some in sized(signals, [len(each.value) for each in signals]):
            destination.signal(some)
    except WriteRefused as error:
        transit.refused[job.id] = error
    else:
        going_on = FollowUp(signals=[Signal(queue, job.id)]).as_job(queue)
        seen = replace(seen, signals=len(signals))
        if not source.settle(
            Settlement(queue, removed=[job.id], jobs=[going_on], unchanged=[seen])
        ):
            destination.signal([Signal(queue, job.id)])
            source.remove(going_on.queue, "ready", [going_on.id])
            transit.moved += 1
            return True
    remove_copy()
    return False


def reconnect_events(source: Backend, destination: Backend) -> None:
    """Bring together the events and the waiting jobs that have met in the destination.

    Call this after the results have been copied. It can be repeated.
    """
    for queue, counts in destination.counts().items():
        if counts.waiting and not is_internal(queue):
            for page in pages(partial(destination.scan, queue, "waiting", Filter(), BATCH_JOBS)):
                _listen_again(destination, [job for job in page if awaited_by(job)])
    for results in pages(source.scan_results):  # A job that is running may listen for one.
        for event in (events.event_in(each.value) for each in results if each.queue == EVENTS):
            if event:
                events.deliver(destination, event)


def _listen_again(store: Backend, jobs: Sequence[StoredJob]) -> None:
    progress = saved.progress_of(store, jobs)
    listeners = [
        events.Listener(job.queue, job.id, wait.name, seconds=_seconds_left(wait))
        for job in jobs
        if job.id in progress
        for wait in progress[job.id].open_waits()
    ]
    events.wake(store, listeners, events.listen(store, listeners))


def _seconds_left(wait: saved.Saved) -> float | None:
    return None if wait.deadline is None else max(wait.deadline - time.time(), 0)
