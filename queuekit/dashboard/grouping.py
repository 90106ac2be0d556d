"""Groups the failed jobs in the background, because many of them take longer than a request may."""

import threading
import time

from queuekit.admin.failures import FailureGroup, failure_groups
from queuekit.contracts import Backend

_REQUEST_WAITS = 2.0
_LONGEST_USE = 60.0
_TIME_TO_COLLECT = 10.0
"""Seconds for which a slow result is used although more jobs have failed. Without this, a page that
waits for it would start another while jobs keep failing, and would never show one."""
_MOST_QUEUES = 20


class Grouping:
    """One pass over the failed jobs."""

    def __init__(self, total: int) -> None:
        self.total, self.read = total, 0
        self.groups: list[FailureGroup] = []
        self.error: Exception | None = None
        self.ended = threading.Event()
        self.began_at = self._ended_at = time.monotonic()

    def run(self, store: Backend, queue: str | None) -> None:
        try:
            self.groups = failure_groups(store, queue, lambda read: setattr(self, "read", read))
        except Exception as error:
            self.error = error
        self._ended_at = time.monotonic()
        self.ended.set()

    def serves(self, total: int) -> bool:
        """Whether it can be shown, now that the store counts so many failed jobs."""
        if not self.ended.is_set():
            return True
        age, took = time.monotonic() - self._ended_at, self._ended_at - self.began_at
        if took > _REQUEST_WAITS and age < _TIME_TO_COLLECT:
            return True
        return not self.error and total == self.total and age < min(30 * took, _LONGEST_USE)


class Groupings:
    """Shares the latest pass over each queue among all viewers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[str | None, Grouping] = {}

    def get(self, store: Backend, queue: str | None, total: int) -> Grouping:
        """Return a recent pass over the queue's failed jobs, which may still be under way."""
        with self._lock:
            if not (grouping := self._latest.pop(queue, None)) or not grouping.serves(total):
                grouping = Grouping(total)
                threading.Thread(target=grouping.run, args=(store, queue), daemon=True).start()
            self._latest = dict([*self._latest.items(), (queue, grouping)][-_MOST_QUEUES:])
        grouping.ended.wait(grouping.began_at + _REQUEST_WAITS - time.monotonic())
        if grouping.error:
            raise grouping.error
        return grouping

    def clear(self) -> None:
        self._latest = {}
