"""Writes that happen once, however many callers try them."""

from collections.abc import Sequence

from queuekit.contracts import Backend, Envelope, Result, Settlement
from queuekit.contracts.batching import batches, by_queue
from queuekit.ids import derived_id

DAY = 86400.0


def marker(id: str, seconds: float) -> Result:
    """A result without content. While it is kept, another write with it changes nothing."""
    return Result(id, b"", seconds, exclusive=True)


def push_id(first: str, count: int = 1) -> str:
    """The id of the marker that `push` leaves for so many jobs, of which this is the first."""
    return derived_id("push", first, count)


def push(store: Backend, jobs: Sequence[Envelope]) -> None:
    """Store jobs so that a repeat within a day stores none again, even if they have finished.

    It is for workers, so it also works on a store that refuses producers as full.
    """
    for queue, own in by_queue(jobs).items():
        for some in batches(own):
            once = marker(push_id(some[0].id, len(some)), DAY)
            store.settle(Settlement(queue, jobs=some, results=[once]))
