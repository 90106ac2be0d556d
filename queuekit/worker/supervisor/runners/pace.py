"""How many jobs a runner should hold beyond those that it is running."""

from queuekit.worker.board import MOST_PREFETCHED

HORIZON = 0.02
"""A prefetched job should start within this many seconds."""

_HALF_LIFE = 0.25


class Pace:
    """The mean time of recent jobs."""

    def __init__(self) -> None:
        self._jobs = self._seconds = self._updated = 0.0

    def add(self, jobs: int, seconds: float, now: float) -> None:
        kept = 0.5 ** ((now - self._updated) / _HALF_LIFE)
        self._jobs = self._jobs * kept + jobs
        self._seconds = self._seconds * kept + seconds
        self._updated = now

    def forget(self) -> None:
        self._jobs = self._seconds = 0.0

    def window(self, concurrency: int) -> int:
        """A few fast jobs prove little, so the window grows only as they add up."""
        by_time = HORIZON * concurrency * self._jobs / max(self._seconds, 1e-9)
        return int(min(by_time, 4 * self._jobs, MOST_PREFETCHED))


def share(count: int, loads: list[int], rooms: list[int]) -> list[int]:
    """Split jobs among runners, so that their loads end as level as their room allows."""
    low, high = 0, max(loads, default=0) + count

    def up_to(level: int) -> list[int]:
        return [min(max(level - load, 0), room) for load, room in zip(loads, rooms, strict=True)]

    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if sum(up_to(middle)) <= count else (low, middle - 1)
    shares = up_to(low)
    growing = [n for n, more in enumerate(up_to(low + 1)) if more > shares[n]]
    for n in growing[: count - sum(shares)]:
        shares[n] += 1
    return shares
