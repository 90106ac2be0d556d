"""Pushes any number of jobs, in batches that a backend accepts."""

from collections.abc import Sequence
from operator import attrgetter

from queuekit.contracts import Envelope
from queuekit.contracts.batching import batches
from queuekit.dispatch import failover, handle, ordering
from queuekit.errors import QueueError, WriteRefused
from queuekit.lifecycle import starting
from queuekit.settings.connections import Connection

_wait = attrgetter("wait")


def push_all(connection: Connection, jobs: list[Envelope]) -> QueueError | None:
    """Take the jobs that are stored off the list, and return the error that stopped the rest."""
    stored = 0
    try:
        if len(jobs) == 1:  # This is the usual case, and a workflow has at least two.
            push_batch(connection, jobs)
            stored = 1
            return None
        for some, is_workflow in starting.units(jobs) if any(map(_wait, jobs)) else [(jobs, False)]:
            for batch in [some] if is_workflow else batches(some):
                (_push_workflow if is_workflow else push_batch)(connection, batch)
                stored += len(batch)
    except QueueError as error:
        return error
    finally:
        del jobs[:stored]
    return None


def push_together(connection: Connection, parts: list[list[Envelope]]) -> list[Exception | None]:
    """As `push_all` for the jobs of several callers, each of which gets its own answer."""
    jobs = [job for own in parts for job in own]
    total = len(jobs)
    error: Exception | None
    try:
        error = push_all(connection, jobs)
    except Exception as unexpected:
        error = unexpected
    stored, errors = total - len(jobs), list[Exception | None]()
    for own in parts:
        count = len(own)
        del own[:stored]
        stored = max(stored - count, 0)
        if own and isinstance(error, WriteRefused) and len(parts) > 1:
            errors += push_together(connection, [own])  # The refused job may be another's.
        else:
            errors.append(error if own else None)
    return errors


def _push_workflow(connection: Connection, jobs: Sequence[Envelope]) -> None:
    if connection.fallbacks:
        failover.push_workflow(connection, jobs)
    else:
        ordering.before_push(connection, jobs)
        starting.store_whole(connection.backend, jobs)


def push_batch(connection: Connection, batch: Sequence[Envelope]) -> None:
    """One call's worth of jobs, whose handles then learn whether they are duplicates."""
    duplicates: dict[str, str] | None
    if connection.fallbacks:
        duplicates = failover.push(connection, batch)
    else:
        ordering.before_push(connection, batch)
        duplicates = connection.backend.push(batch)
    if handle.unanswered and duplicates is not None:
        handle.answer(batch, duplicates)
