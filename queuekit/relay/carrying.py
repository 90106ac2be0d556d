"""The one step that the outbox, failover and `move` are made of."""

from collections.abc import Callable, Sequence

from queuekit.contracts import Backend, Envelope
from queuekit.contracts.batching import batches


def carry(jobs: Sequence[Envelope], destination: Backend, delete: Callable[[], object]) -> None:
    """Stopped at any point, it leaves each job in one store or both. A repeat stores no twin."""
    for batch in batches(jobs):
        destination.push(batch)
    delete()
