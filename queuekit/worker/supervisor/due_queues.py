"""Tracks when each queue may next have a ready job, so that no reserve is wasted on it before."""

import math
from collections.abc import Sequence
from itertools import islice

from queuekit.contracts.queues import SCHEDULES, is_internal, is_side_queue, main_queue

_MOST_AT_ONCE = 100


class DueQueues:
    def __init__(self, queues: Sequence[str], *, strict: bool = True) -> None:
        """If `strict`, earlier `queues` come first.

        Otherwise the queues take turns. Without any `queues`, every queue is served in turn, apart
        from those that it is told to `leave`.
        """
        self._served = list(queues)
        self._strict = strict and bool(queues)
        self._due: dict[str, None] = {}
        """The queues that are due, in the order of their turns."""
        self._later: dict[str, float] = {}
        self._soonest = math.inf
        """No queue in `_later` is due before this time."""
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
        for queue in self.left:
            self._due.pop(queue, None)
            self._later.pop(queue, None)
        return set() if self._served else self.left - before

    def expect(self, queue: str, at: float) -> None:
        """Note that the queue may have a ready job at the time `at`.

        That information can be stale, so it never postpones an earlier time.
        """
        if queue not in self._due and self.serves(queue):
            self._later[queue] = min(at, self._later.get(queue, at))
            self._soonest = min(self._soonest, at)

    def due(self, now: float) -> list[str]:
        """The first queues that are due. A worker may serve thousands, so it gives only some."""
        self._advance(now)
        if self._strict:
            return [queue for queue in self._served if queue in self._due]
        return list(islice(self._due, _MOST_AT_ONCE))

    def take(self, queue: str) -> None:
        """Forget the queue until it is expected again, which puts it behind the others."""
        del self._due[queue]

    def wait(self, now: float) -> float | None:
        """Return the seconds until a queue is due, or None if no queue is expected to be."""
        self._advance(now)
        return 0 if self._due else self._soonest - now if self._later else None

    def _advance(self, now: float) -> None:
        if self._soonest <= now:
            self._due |= dict.fromkeys(queue for queue, at in self._later.items() if at <= now)
            self._later = {queue: at for queue, at in self._later.items() if at > now}
            self._soonest = min(self._later.values(), default=math.inf)
