"""Cancels a job that has a row in an outbox, and that another process may be pushing right now."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from queuekit.contracts import Backend, Envelope, Settlement, StoredJob
from queuekit.contracts.spec import read_headers
from queuekit.dispatch import outbox_rows
from queuekit.dispatch.outbox_workflows import Transit
from queuekit.lifecycle import starting
from queuekit.lifecycle.cancelling import UNFINISHED
from queuekit.lifecycle.status import look_up, or_finished
from queuekit.settings.connections import Connection, configuration


def cancel(source: Connection, row: StoredJob, *, terminate: bool) -> bool:
    """Cancel the job in an outbox row, and return whether it was unfinished.

    If it was, it is now in its own store, marked as cancelled.
    """
    with suppress(msgspec.DecodeError):  # A corrupt row is never delivered.
        job = outbox_rows.unwrap(row)
        destination = configuration().connection(row.queue.removeprefix(outbox_rows.OUTBOX))
        # A row outlives the push of its job for a while, so the job may have ended already.
        store = destination.backend
        seen = or_finished(store, job.id, look_up(store, job.id))
        if seen.status not in (*UNFINISHED, "unknown"):
            return False
        if read_headers(job.headers).place:
            return _cancel_in_workflow(job, source.backend, row.queue, store)
        if row.state == "waiting":  # Its transaction has not committed.
            return False
        source.backend.cancel(row.queue, [row.id], UNFINISHED)
        block_arrival(job, source, destination, terminate=terminate)
        # If a relay holds the row, this changes nothing, and the relay deletes it.
        source.backend.settle(Settlement(row.queue, removed=[row.id]))
        return True
    return False


def block_arrival(
    job: Envelope, source: Connection, destination: Connection, *, terminate: bool = False
) -> None:
    """Store a cancelled copy of the job, in place of the job itself if that has arrived.

    A store skips the push of an id that it holds, so the copy is delayed until no producer or relay
    can still be pushing. A worker then ends it, which writes its record and its result.
    """
    store, delay = destination.backend, outbox_rows.hold(destination) + source.lease
    copy = replace(job, cancelled=True, key="", group="", wait=None, at=None, delay=delay)
    if arrived := store.cancel(job.queue, [job.id], UNFINISHED, terminate=terminate):
        copy.attempts = arrived[0].attempts
        # This is a conflict if the job is running or has just ended. Its worker records it then.
        store.settle(Settlement(job.queue, removed=[job.id], jobs=[copy]))
    else:
        store.settle(Settlement(job.queue, jobs=[copy]))
        store.cancel(
            job.queue, [job.id], UNFINISHED, terminate=terminate
        )  # It may have come first.


def _cancel_in_workflow(job: Envelope, outbox: Backend, queue: str, store: Backend) -> bool:
    """Deliver the workflow, and mark the job before the start. It then ends like any other."""
    rows = [row for row in outbox.find([starting.starter_id(job.id)]) if row.queue == queue]
    if not rows or rows[0].state == "waiting":  # It has been started, or is not yet committed.
        return False
    transit, starter = Transit(outbox, queue, store), outbox_rows.unwrap(rows[0])
    transit.carry([starter])
    marked = store.cancel(job.queue, [job.id], UNFINISHED)
    if not starter.wait:  # Otherwise a relay finds out whether it was committed.
        transit.start(starter)
    return bool(marked)
