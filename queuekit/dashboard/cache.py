"""Shares each reading among all viewers, for longer the more it cost the store."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from queuekit.errors import QueueError

T = TypeVar("T")

_LIFE_FACTOR = 30
"""A reading lasts so many times as long as it took, which bounds its share of the store's time."""
_SHORTEST, _LONGEST = 1.0, 60.0
_NOTICEABLE = 0.04
"""A reading that takes more seconds than this is renewed in the background."""
_MOST_ENTRIES = 100


class _Entry:
    def __init__(self, took: float = 0) -> None:
        self.lock = threading.Lock()
        self.took = took
        self.value: Any = None
        self.read_at = self.fresh_until = self.usable_until = 0.0

    def refresh(self, read: Callable[[], Any]) -> None:
        """Read the value again unless it is fresh, and release the lock that the caller took."""
        try:
            if (began := time.monotonic()) < self.fresh_until:
                return
            try:
                self.value = read()
                # One slow reading, such as the first, which connects, says little about the next.
                before, self.took = self.took, time.monotonic() - began
                cost = min(before, self.took)
            except QueueError as error:
                self.value, cost = error, 0
            life = min(max(_LIFE_FACTOR * cost, _SHORTEST), _LONGEST)
            self.read_at, self.fresh_until = began, time.monotonic() + life
            self.usable_until = self.fresh_until + (life + 10 if cost > _NOTICEABLE else 0)
        finally:
            self.lock.release()


class Cache:
    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    def get(self, key: Hashable, read: Callable[[], T]) -> T:
        """Return the cached value, and call `read` if it is too old.

        A slow reading that has only just run out is still returned, and is renewed in the
        background.
        """
        if len(self._entries) > _MOST_ENTRIES:
            self._entries = {}
        entry, now = self._entries.setdefault(key, _Entry()), time.monotonic()
        if now >= entry.usable_until:
            entry.lock.acquire()
            entry.refresh(read)
        elif now >= entry.fresh_until and entry.lock.acquire(blocking=False):
            threading.Thread(target=entry.refresh, args=[read], daemon=True).start()
        value: T | QueueError = entry.value
        if isinstance(value, QueueError):
            raise value.with_traceback(None)
        return value

    def age(self, key: Hashable) -> float:
        entry = self._entries.get(key)
        return time.monotonic() - entry.read_at if entry and entry.read_at else 0

    def clear(self) -> None:
        self._entries = {key: _Entry(old.took) for key, old in self._entries.copy().items()}
