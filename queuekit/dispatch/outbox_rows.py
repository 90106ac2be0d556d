"""An outbox row: a job that waits in one store to be carried to another.

The row is a job of an internal queue. It has the id, name and payload of the job inside it, and its
headers hold the job's other fields.
"""

import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from queuekit.contracts import Envelope, Reserved, Signal, State, StoredJob, Wait
from queuekit.contracts.queues import main_queue
from queuekit.contracts.spec import read_headers
from queuekit.lifecycle import debouncing, starting
from queuekit.lifecycle.follow_ups import read_follow_up
from queuekit.settings.connections import Connection

OUTBOX = "@outbox:"
"""With the name of a connection, the queue of the rows that are bound for it."""

LONGEST_HOLD = 10.0

_decode = msgspec.json.Decoder(Envelope).decode


def hold(destination: Connection) -> float:
    """Return the seconds for which workers leave a new row alone, so its producer can push it."""
    return min(destination.lease, LONGEST_HOLD)


def wrap(job: Envelope, destination: str, hold: float = 0) -> Envelope:
    """Return the outbox row for a job. The job's delay counts from now, not from its arrival."""
    at = time.time() + job.delay if job.delay and job.at is None else job.at
    key = debouncing.as_late(job.key)
    fields = msgspec.json.encode(replace(job, id="", name="", payload=b"", delay=0, at=at, key=key))
    row = Envelope(job.id, OUTBOX + destination, job.name, job.payload, fields.decode())
    row.delay = hold
    return row


def unwrap(row: Reserved | StoredJob) -> Envelope:
    return replace(_decode(row.headers), id=row.id, name=row.name, payload=row.payload)


def state_of(row: StoredJob) -> State:
    """Return the state to show for the job in a row. The row's delay or lease is not the job's."""
    return "failed" if row.state == "failed" else "ready"


def wrap_all(
    jobs: Sequence[Envelope], destination: str, hold: float = 0, *, in_transaction: bool = False
) -> list[Envelope]:
    """The rows of dispatched jobs, among which there may be workflows.

    Of a workflow, only the starter's row becomes ready. Whoever holds that carries the others.

    A job that awaits a commit is released on arrival if its row has had a `commit_signal`, or was
    inserted `in_transaction`. The row waits for that signal until the job's deadline.
    """
    rows = []
    for unit, is_workflow in starting.units(jobs):
        if is_workflow:
            rows += [replace(wrap(job, destination), wait=Wait()) for job in unit[:-1]]
        for job in [starter_of(unit)] if is_workflow else unit:
            if job.wait is None:
                rows.append(wrap(job, destination, hold))
            elif in_transaction:
                rows.append(wrap(_waiting(job, weight=0), destination))
            else:
                row = wrap(_waiting(job, weight=1), destination)
                rows.append(replace(row, wait=Wait(seconds=job.wait.seconds)))
    return rows


def _waiting(job: Envelope, weight: int) -> Envelope:
    """A job that awaits a commit, as its row holds it. A weight of 0 leaves nothing to wait for."""
    assert job.wait
    not_before = time.time() + job.wait.delay if job.wait.delay else job.wait.not_before
    return replace(job, wait=replace(job.wait, weight=weight, delay=0, not_before=not_before))


def starter_of(workflow: Sequence[Envelope]) -> Envelope:
    """The workflow's starter, with the queues that it must know once the other rows are gone."""
    queues = sorted({main_queue(job.queue) for job in workflow})
    work = replace(read_follow_up(workflow[-1].payload), queues=queues)
    return replace(workflow[-1], payload=msgspec.msgpack.encode(work))


def row_id(job: Envelope) -> str:
    """The row that a relay reserves in order to deliver this job."""
    return starting.starter_id(job.id) if read_headers(job.headers).place else job.id


def commit_signal(queue: str, id: str) -> Signal:
    """Return the signal that tells a waiting row that its transaction has committed.

    It has a name, so it is stored. That lets a relay tell a commit from a passed deadline.
    """
    return Signal(queue, id, "committed")
