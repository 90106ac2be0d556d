"""How `--balance` shares a worker among queues, and how many runners it keeps."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

from queuekit.contracts import Counts

SAMPLE_EVERY = 0.25
_SAMPLES_TO_GROW, _SAMPLES_TO_SHRINK = 2, 12


def pick(
    due: Sequence[str], held: Mapping[str, int], weights: Mapping[str, float], room: int
) -> tuple[str, int]:
    """Return the queue that is furthest below its share, and how many jobs it lacks.

    A queue of which the worker holds no job comes first, so none starves. Only the queues that are
    due get a share.
    """
    usual = sum(weights.values()) / len(weights) if weights else 1
    weight = {queue: weights.get(queue, usual) for queue in due}
    queue = min(due, key=lambda each: held.get(each, 0) / weight[each])
    capacity = room + sum(held.get(each, 0) for each in due)
    share = capacity * weight[queue] / sum(weight.values())
    return queue, max(min(int(share) - held.get(queue, 0), room), 1)


def weigh(counts: Mapping[str, Counts], mean_seconds: Mapping[str, float]) -> dict[str, float]:
    """Estimate the work that waits in each queue. It counts for more the longer it has waited."""
    usual = sum(mean_seconds.values()) / len(mean_seconds) if mean_seconds else 1
    return {
        queue: each.ready
        * max(mean_seconds.get(queue, usual), 1e-5)
        * (1 + math.log1p((each.oldest_ready_seconds or 0) / 10))
        for queue, each in counts.items()
        if each.ready
    }


class Scale:
    """Decides the number of runners.

    It doubles while jobs wait for a runner, and shrinks to the most that were recently in use.
    """

    def __init__(self, least: int, most: int, concurrency: int) -> None:
        self.size = least
        self._least, self._most, self._concurrency = least, most, concurrency
        self._full_samples = 0
        self._in_use: deque[int] = deque(maxlen=_SAMPLES_TO_SHRINK)

    def sample(self, load: int, *, jobs_wait: bool) -> int:
        """Note the current load, and return how many runners there should be."""
        full = jobs_wait and load >= self.size * self._concurrency
        self._full_samples = self._full_samples + 1 if full else 0
        self._in_use.append(self.size if jobs_wait else math.ceil(load / self._concurrency))
        if self._full_samples >= _SAMPLES_TO_GROW:
            self.size, self._full_samples = min(2 * self.size, self._most), 0
        elif len(self._in_use) == _SAMPLES_TO_SHRINK:
            self.size = max(min(max(self._in_use), self.size), self._least)
        return self.size
