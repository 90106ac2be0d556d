"""Pushes any number of jobs, in batches that a backend accepts."""

from queuekit.contracts import Envelope
from queuekit.contracts.batching import batches
from queuekit.dispatch import failover, handle
from queuekit.errors import QueueError
from queuekit.settings.connections import Connection


def push_all(connection: Connection, jobs: list[Envelope]) -> QueueError | None:
    """Take the jobs that are stored off the list, and return the error that stopped the rest."""
    stored = 0
    try:
        for batch in batches(jobs):
            duplicates: dict[str, str] | None
            if connection.fallbacks:
                duplicates = failover.push(connection, batch)
            else:
                duplicates = connection.backend.push(batch)
            if handle.unanswered and duplicates is not None:
                handle.answer(batch, duplicates)
            stored += len(batch)
    except QueueError as error:
        return error
    finally:
        del jobs[:stored]
    return None
