"""How many jobs a runner should hold beyond those that it is running."""

from queuekit.worker.board import MOST_PREFETCHED

HORIZON = 0.02
"""A prefetched job should start within this many seconds."""

_LONGEST_TRIP = 0.05
_LOOK_EVERY, _LOOK_AT_MOST_EVERY = 0.009, 0.004
_HALF_LIFE = 0.25


class Pace:
    """The mean time of recent jobs, and what follows from it."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._jobs = self._seconds = self._updated = 0.0

    def add(self, jobs: int, seconds: float, now: float) -> None:
        kept = 0.5 ** ((now - self._updated) / _HALF_LIFE)
        self._jobs = self._jobs * kept + jobs
        self._seconds = self._seconds * kept + seconds
        self._updated = now

    def forget(self) -> None:
        self._jobs = self._seconds = 0.0

    def window(self, trip: float) -> int:
        """How many to hold, counting those that will start during a `trip` to the store."""
        if self._rate * HORIZON < 1:
            return 0
        return int(min(self._rate * (HORIZON + self._notice(trip)), self._trusted))

    def reserve_at(self, trip: float) -> float:
        """With so many left, more will arrive just in time."""
        return min(self._rate * self._notice(trip), self._trusted / 2)

    def look_in(self) -> float:
        """Seconds until the board should be read again, while jobs wait on it."""
        return min(max(MOST_PREFETCHED / 4 / max(self._rate, 1), _LOOK_AT_MOST_EVERY), _LOOK_EVERY)

    @property
    def _rate(self) -> float:
        return self._concurrency * self._jobs / max(self._seconds, 1e-9)

    @property
    def _trusted(self) -> float:
        """A few fast jobs prove little, so the window grows only as they add up."""
        return min(4 * self._jobs, MOST_PREFETCHED)

    def _notice(self, trip: float) -> float:
        return _LOOK_EVERY + min(trip, _LONGEST_TRIP)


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
