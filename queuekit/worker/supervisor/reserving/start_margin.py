"""How long after its reserve a job with a rate may start.

The store counts such a job for its rate's window plus this margin, and a runner skips one that it
cannot start within the margin. So the rate holds for the starts themselves, and not only for the
reserves. A longer margin lowers the rate that can be reached, and a shorter one wastes reserves.
"""

_LEAST = 0.03
_HALF_LIFE = 1.0


class StartMargin:
    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._round_trip = self._extra = self._missed_at = 0.0

    def seconds(self, now: float) -> float:
        return min(_LEAST + 2 * self._round_trip + self._extra_at(now), self._longest)

    def note_reserve(self, round_trip: float) -> None:
        self._round_trip += (round_trip - self._round_trip) / 4

    def note_miss(self, now: float) -> None:
        """A job could not start in time, so the next ones get twice as long."""
        self._extra, self._missed_at = self._extra_at(now) + self.seconds(now), now

    def _extra_at(self, now: float) -> float:
        """What a miss has added fades, but not before it has had time to work."""
        since = max(now - self._missed_at - 2 * self._extra, 0)
        return float(self._extra * 0.5 ** (since / _HALF_LIFE))
