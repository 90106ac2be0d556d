"""Counts a store's jobs sparingly: on SQL, a count reads an index entry for every job."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

from queuekit.contracts import Backend, Counts, Inspection
from queuekit.contracts.queues import is_internal

Count = Callable[[], dict[str, Counts]]
"""Stands in for a store's `counts`, and may answer with an earlier result."""


class _CountedBy:
    def __init__(self, store: Backend, count: Count) -> None:
        self._store = store
        self.counts = count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def counted_by(store: Backend, count: Count) -> Backend:
    return cast(Backend, _CountedBy(store, count))


def counted_once(store: Backend) -> Backend:
    """The store, which counts when it is first asked to and then repeats that answer."""
    return counted_by(store, cache(store.counts))


def counts_of(store: Inspection, queue: str | None) -> dict[str, Counts]:
    """Of one queue, or of all but the internal ones, in order of name."""
    return {
        name: counts
        for name, counts in sorted(store.counts().items())
        if (name == queue if queue else not is_internal(name))
    }


def in_any_state(counts: Counts) -> int:
    return counts.ready + counts.delayed + counts.waiting + counts.running + counts.failed
