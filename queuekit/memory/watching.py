"""Tells the watchers of a store what has changed."""

import threading


class Watchers:
    """Every change is reported under `lock`, which is the store's own."""

    def __init__(self, lock: threading.Condition) -> None:
        self.lock = lock
        self.open: set[Watcher] = set()

    def notify(self, queue: str | None) -> None:
        """None stands for a change that only a survey can describe."""
        for watcher in self.open:
            watcher.changed.add(queue)
            self.lock.notify_all()


class Watcher:
    def __init__(self, watchers: Watchers) -> None:
        self.changed: set[str | None] = set()
        self._watchers = watchers
        with watchers.lock:
            watchers.open.add(self)

    def wait(self, timeout: float) -> set[str] | None:
        with self._watchers.lock:
            self._watchers.lock.wait_for(lambda: self.changed, timeout)
            changed, self.changed = self.changed, set()
            return None if None in changed else {queue for queue in changed if queue}

    def close(self) -> None:
        with self._watchers.lock:
            self._watchers.open.discard(self)
