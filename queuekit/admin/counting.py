"""Avoids counting a store's jobs repeatedly, since on SQL a count reads an index entry per job."""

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
    """Return a view of the store whose `counts` calls `count` instead."""
    return cast(Backend, _CountedBy(store, count))


def counted_once(store: Backend) -> Backend:
    """Return a view of the store that counts once, and then repeats that answer."""
    return counted_by(store, cache(store.counts))


def counts_of(store: Inspection, queue: str | None) -> dict[str, Counts]:
    """Return the counts of one queue, or else of all but the internal ones, sorted by name."""
    return {
        name: counts
        for name, counts in sorted(store.counts().items())
        if (name == queue if queue else not is_internal(name))
    }


def in_any_state(counts: Counts) -> int:
    return counts.ready + counts.delayed + counts.waiting + counts.running + counts.failed
