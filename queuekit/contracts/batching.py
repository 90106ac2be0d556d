"""Splits work into calls of the size that a backend accepts, and joins the pages of a scan."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from queuekit.contracts.backend import BATCH_BYTES, BATCH_JOBS
from queuekit.contracts.job import Envelope
from queuekit.contracts.reports import Page

T = TypeVar("T")


class _InQueue(Protocol):
    @property
    def queue(self) -> str: ...


Q = TypeVar("Q", bound=_InQueue)


def by_queue(items: Iterable[Q]) -> dict[str, list[Q]]:
    found = defaultdict(list)
    for item in items:
        found[item.queue].append(item)
    return found


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH_JOBS] for start in range(0, len(items), BATCH_JOBS))


def batches(jobs: Sequence[Envelope]) -> Iterable[Sequence[Envelope]]:
    if len(jobs) == 1:
        return (jobs,)
    return sized(jobs, [len(job.payload) + len(job.headers) for job in jobs])


def sized(items: Sequence[T], sizes: Iterable[int]) -> Iterator[Sequence[T]]:
    start = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= BATCH_BYTES or end - start == BATCH_JOBS or end == len(items):
            yield items[start:end]
            start, total = end, 0


def pages(read: Callable[[str], Page[T]], cursor: str | None = "") -> Iterator[list[T]]:
    """Each page that has items, to the end of a scan. `read` takes the cursor."""
    while cursor is not None:
        page = read(cursor)
        cursor = page.cursor
        if page.items:
            yield page.items
