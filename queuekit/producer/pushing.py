"""Pushes any number of jobs, in batches that a backend accepts."""

from collections.abc import Iterator, Sequence

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Envelope
from queuekit.errors import QueueError
from queuekit.settings.connections import Connection


def batches(jobs: Sequence[Envelope]) -> Iterator[Sequence[Envelope]]:
    start = size = 0
    for end, job in enumerate(jobs, 1):
        size += len(job.payload) + len(job.headers)
        if size >= BATCH_BYTES or end - start == BATCH_JOBS or end == len(jobs):
            yield jobs[start:end]
            start, size = end, 0


def push_all(connection: Connection, jobs: list[Envelope]) -> QueueError | None:
    """Take the jobs that are stored off the list, and return the error that stopped the rest."""
    stored = 0
    try:
        for batch in batches(jobs):
            connection.backend.push(batch)
            stored += len(batch)
    except QueueError as error:
        return error
    finally:
        del jobs[:stored]
    return None
