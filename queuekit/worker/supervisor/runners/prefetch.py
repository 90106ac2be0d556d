"""How many jobs a runner should hold beyond those that it is running."""

from queuekit.worker.board import MOST_PREFETCHED

HORIZON = 0.02
"""A prefetched job should start within this many seconds."""

_LONGEST_ROUND_TRIP = 0.05
"""A slower round trip to the store counts as this many seconds, which bounds the prefetch."""
_LONGEST_POLL, _SHORTEST_POLL = 0.009, 0.004
_HALF_LIFE = 0.25
"""Seconds after which a finished job counts half as much towards the mean."""


class Prefetch:
    """Sizes one runner's prefetch from the mean run time of its recent jobs."""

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

    def window(self, round_trip: float) -> int:
        """Return how many jobs to prefetch, including those that will start during a reserve."""
        if self._rate * HORIZON < 1:
            return 0
        return int(min(self._rate * (HORIZON + self._lead_time(round_trip)), self._ceiling))

    def reserve_at(self, round_trip: float) -> float:
        """Return the number of prefetched jobs at which to reserve more, so they come in time."""
        return min(self._rate * self._lead_time(round_trip), self._ceiling / 2)

    def poll_interval(self) -> float:
        """Return the seconds until the board should be read again, while it has unstarted jobs."""
        return min(max(MOST_PREFETCHED / 4 / max(self._rate, 1), _SHORTEST_POLL), _LONGEST_POLL)

    @property
    def _rate(self) -> float:
        """The jobs that the runner finishes in a second."""
        return self._concurrency * self._jobs / max(self._seconds, 1e-9)

    @property
    def _ceiling(self) -> float:
        """The largest prefetch allowed.

        A few fast jobs prove little, so it grows with their number.
        """
        return min(4 * self._jobs, MOST_PREFETCHED)

    def _lead_time(self, round_trip: float) -> float:
        """Return the seconds from running low on jobs until more can arrive."""
        return _LONGEST_POLL + min(round_trip, _LONGEST_ROUND_TRIP)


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
