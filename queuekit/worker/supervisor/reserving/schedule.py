"""Which queues are worth a reserve, and when."""

from collections.abc import Sequence

from queuekit.contracts.queues import is_internal


class Schedule:
    def __init__(self, queues: Sequence[str], *, strict: bool = True) -> None:
        """Without any queues, or unless `strict`, they come in turn."""
        self._served = list(queues)
        self._strict = strict and bool(queues)
        self._due: dict[str, float] = {}

    def serves(self, queue: str) -> bool:
        if self._served:
            return queue in self._served
        return not is_internal(queue)

    def expect(self, queue: str, at: float) -> None:
        """A reserve may find a job by then. A hint can be stale, so it never postpones a look."""
        if self.serves(queue):
            self._due[queue] = min(at, self._due.get(queue, at))

    def due(self, now: float) -> list[str]:
        order = self._served if self._strict else self._due
        return [queue for queue in order if self._due.get(queue, now + 1) <= now]

    def take(self, queue: str) -> None:
        """It goes to the back when it is expected again."""
        del self._due[queue]

    def wait(self, now: float) -> float | None:
        return max(min(self._due.values()) - now, 0) if self._due else None
