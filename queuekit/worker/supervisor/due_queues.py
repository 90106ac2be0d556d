"""Tracks when each queue may next have a ready job, so that no reserve is wasted on it before."""

from collections.abc import Sequence

from queuekit.contracts.queues import SCHEDULES, is_internal, is_side_queue, main_queue


class DueQueues:
    def __init__(self, queues: Sequence[str], *, strict: bool = True) -> None:
        """If `strict`, earlier `queues` come first.

        Otherwise the queues take turns. Without any `queues`, every queue is served in turn, apart
        from those that it is told to `leave`.
        """
        self._served = list(queues)
        self._strict = strict and bool(queues)
        self._due: dict[str, float] = {}
        self.left: set[str] = set()
        """The queues of other applications."""

    def serves(self, queue: str) -> bool:
        if self._served:
            return queue in self._served
        return not is_internal(queue) and queue not in self.left

    def tidies(self, queue: str) -> bool:
        """Whether this is a queue of queuekit's own, whose jobs the supervisor runs itself."""
        return queue == SCHEDULES or (is_side_queue(queue) and main_queue(queue) not in self.left)

    def leave(self, queues: set[str]) -> set[str]:
        """Leave just these queues to others, unless they were named. Returns the new ones."""
        before, self.left = self.left, queues.difference(self._served)
        self._due = {queue: at for queue, at in self._due.items() if queue not in self.left}
        return set() if self._served else self.left - before

    def expect(self, queue: str, at: float) -> None:
        """Note that the queue may have a ready job at the time `at`.

        That information can be stale, so it never postpones an earlier time.
        """
        if self.serves(queue):
            self._due[queue] = min(at, self._due.get(queue, at))

    def due(self, now: float) -> list[str]:
        order = self._served if self._strict else self._due
        return [queue for queue in order if self._due.get(queue, now + 1) <= now]

    def take(self, queue: str) -> None:
        """Forget the queue until it is expected again, which puts it behind the others."""
        del self._due[queue]

    def wait(self, now: float) -> float | None:
        """Return the seconds until a queue is due, or None if no queue is expected to be."""
        return max(min(self._due.values()) - now, 0) if self._due else None
