"""Which queue to reserve from next, and when."""

from collections.abc import Sequence

from queuekit.contracts.workflow import WORKFLOW_QUEUE


class Schedule:
    def __init__(self, queues: Sequence[str]) -> None:
        """Given queues are served in strict order. Without any, all are served in turn."""
        self._order = [WORKFLOW_QUEUE, *queues] if queues else []
        self._due: dict[str, float] = {}

    def expect(self, queue: str, at: float) -> None:
        """A reserve may find a job by then. News can be stale, so it never postpones a look."""
        served = queue in self._order if self._order else not queue.startswith("@")
        if served or queue == WORKFLOW_QUEUE:
            self._due[queue] = min(at, self._due.get(queue, at))

    def take(self, now: float) -> str | None:
        """The next queue that is due. It goes to the back when it is expected again."""
        for queue in self._order or self._due:
            if queue in self._due and self._due[queue] <= now:
                del self._due[queue]
                return queue
        return None

    def wait(self, now: float) -> float | None:
        return max(min(self._due.values()) - now, 0) if self._due else None
