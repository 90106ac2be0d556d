"""Groups and their limits. A group travels with its job as one ASCII text, empty if unused.

A group is a name of up to 150 printable characters without spaces, then a space and its `Limits` if
it has any. A name is used either always with limits or never. The limits of the latest push apply
while the group has ready jobs; after that, those of any job that returns to it may.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

GROUPS_A_ROUND = 100
"""A reserve goes in rounds, each shared evenly by so many groups, if so many wait their turn."""
MOST_ROUNDS = 20
_STEPS = 50
"""A rate's window is remembered in so many steps, so a start may count for one step too long."""


class Limits(NamedTuple):
    """0 is no limit."""

    concurrency: int = 0
    rate: int = 0
    """Starts in any span of `rate_seconds`."""
    rate_seconds: float = 0
    errors: int = 0
    """Failures within `errors_seconds` of the first, after which it rests until those are over."""
    errors_seconds: float = 0
    ordered: int = 0
    """1 if a job keeps its place and its slot through a release. The concurrency is then 1."""


def group_text(name: str, limits: Limits | None = None) -> str:
    return " ".join([name, *map(str, limits or ())])


def group_name(group: str) -> str:
    return group.partition(" ")[0]


def limits_of(group: str) -> Limits | None:
    return _parse(group.partition(" ")[2])


def has_limits(group: str) -> bool:
    return " " in group


def has_slots(group: str) -> bool:
    return bool((limits := limits_of(group)) and limits.concurrency)


def is_ordered(group: str) -> bool:
    return bool((limits := limits_of(group)) and limits.ordered)


@lru_cache(maxsize=1024)
def _parse(text: str) -> Limits | None:
    if not text:
        return None
    concurrency, rate, per, errors, window, ordered = text.split()
    return Limits(int(concurrency), int(rate), float(per), int(errors), float(window), int(ordered))


class Usage(Struct, omit_defaults=True, gc=False):
    """What a group with limits remembers. Redis keeps the same in `groups.lua`."""

    starts: list[tuple[float, int]] = []
    """When some starts stop counting, and their number, in the order of those times."""
    errors: int = 0
    errors_end: float = 0
    holder: str = ""
    """The job of an ordered group that was last reserved, for a store that has to look for it."""

    def allowance(self, limits: Limits, busy: int, now: float) -> tuple[float, float]:
        """How many more may start beside `busy` ones, and when time alone will raise that."""
        if self.starts:
            self.starts = [step for step in self.starts if step[0] > now]
        if self.errors_end <= now:
            self.errors, self.errors_end = 0, 0
        count, until = limits.concurrency - busy if limits.concurrency else math.inf, math.inf
        if limits.rate:
            left = limits.rate - sum(number for _, number in self.starts)
            count, until = min(count, left), self.starts[0][0] if left <= 0 else until
        if limits.errors and self.errors:
            # Those that are running may fail too.
            count, until = (
                min(count, limits.errors - self.errors - busy),
                min(until, self.errors_end),
            )
        return max(count, 0), until

    def started(self, limits: Limits, ids: list[str], by: float) -> None:
        """Count jobs that will have started by this time."""
        if limits.ordered:
            self.holder = ids[-1]
        if limits.rate:
            end, count, step = by + limits.rate_seconds, len(ids), limits.rate_seconds / _STEPS
            if self.starts and self.starts[-1][0] // step >= end // step:
                last_end, last_count = self.starts.pop()
                end, count = max(end, last_end), count + last_count
            self.starts = [*self.starts, (end, count)]

    def refund(self, counted_until: float, count: int, now: float) -> None:
        """Stop counting jobs that have not started after all."""
        for at, (end, number) in enumerate(self.starts if counted_until > now else ()):
            if end >= counted_until:
                self.starts[at : at + 1] = [(end, number - count)] if number > count else []
                return

    def failed(self, limits: Limits, count: int, at: float) -> None:
        if limits.errors and count:
            if self.errors_end <= at:
                self.errors, self.errors_end = 0, at + limits.errors_seconds
            self.errors += count

    def forgotten_at(self) -> float:
        return max(self.starts[-1][0] if self.starts else 0, self.errors_end)
