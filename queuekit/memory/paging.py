"""Cuts an answer down to the size of one call."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Page

T = TypeVar("T")


def fitting(items: list[T], size: Callable[[T], int]) -> list[T]:
    """The first items, up to the one that fills a batch."""
    total = 0
    for count, item in enumerate(items, 1):
        total += size(item)
        if total >= BATCH_BYTES:
            return items[:count]
    return items


def page(
    items: Iterable[T],
    cursor: str,
    *,
    key: Callable[[T], list[Any]],
    size: Callable[[T], int],
    limit: int = BATCH_JOBS,
) -> Page[T]:
    """The next items, with the greatest key first. A cursor is the last key so far, as JSON."""
    if cursor:
        last = json.loads(cursor)
        items = (item for item in items if key(item) < last)
    left = sorted(items, key=key, reverse=True)
    taken = fitting(left[:limit], size)
    return Page(taken, json.dumps(key(taken[-1])) if len(taken) < len(left) else None)
