"""Erases what finished jobs have left behind: their records and their results."""

from collections.abc import Iterator, Sequence

from queuekit.contracts import Backend, KeptResult, Result, Settlement
from queuekit.contracts.batching import by_queue, chunks, pages
from queuekit.contracts.workflow import BATCH
from queuekit.history import upkeep
from queuekit.lifecycle import results
from queuekit.lifecycle.debouncing import LAST_RUN
from queuekit.lifecycle.durable.events import EVENT


def forget_finished(store: Backend, id: str) -> bool:
    """Erase a job's record and its result, and say whether there was either."""
    kept = [each for each in store.read_results([id]) if results.decode(each.value)]
    had_record = upkeep.forget(store, id) is not None
    return bool(delete_results(store, kept)) or had_record


def count_results(store: Backend, queue: str | None = None) -> int:
    return sum(map(len, _results_of_jobs(store, queue)))


def prune_results(store: Backend, queue: str | None = None) -> int:
    """Delete the results that `keep_result` has kept, whatever their age, and count them."""
    return sum(delete_results(store, some) for some in _results_of_jobs(store, queue))


def _results_of_jobs(store: Backend, queue: str | None) -> Iterator[list[KeptResult]]:
    """Not queuekit's own, such as the empty ones that keep a write from happening twice."""
    for page in pages(store.scan_results):
        own = (each for each in page if queue in (None, each.queue))
        decoded = ((each, results.decode(each.value)) for each in own)
        yield [each for each, kept in decoded if kept and kept.name not in (BATCH, LAST_RUN, EVENT)]


def delete_results(store: Backend, kept: Sequence[KeptResult]) -> int:
    for queue, own in by_queue(kept).items():
        for some in chunks(own):
            store.settle(Settlement(queue, results=[Result(each.id, b"", 0) for each in some]))
    return len(kept)
