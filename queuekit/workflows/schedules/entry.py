"""A schedule as it is stored, and the decisions about it. They read no store and no clock."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from queuekit.ids import derived_id
from queuekit.liveness.heartbeats import Presence
from queuekit.workflows.schedules.definition import Definition, Timing

DAY = 86400.0
CLOCK_ERROR = 60.0
"""A last tick that is this many seconds in the future shows that the store's clock was wrong."""

_DEPLOY_CHECK = 5.0
"""Seconds between looks at which definitions are still declared, while several are."""
_DECLARED_FOR = 30 * DAY
_MOST_DECLARED = 5


def entry_id(schedule: str) -> str:
    return derived_id("schedule", schedule)


class Version(NamedTuple):
    """Tells which of two changes is the later one."""

    stamp: int = 0
    """Its `uniqueness.Stamp`, from its producer's clock."""
    at: float = 0
    """When it reached the store, on the store's clock."""


class Declared(Struct, gc=False):
    definition: Definition
    live_at: float
    """When a live worker was last seen to declare it."""


class Fleet(NamedTuple):
    """What the live workers have."""

    jobs: Collection[str]
    schedules: dict[str, set[str]]
    """By id, the digests of the definitions that they declare."""

    @classmethod
    def of(cls, workers: Iterable[Presence]) -> "Fleet":
        jobs: set[str] = set()
        schedules: dict[str, set[str]] = {}
        for worker in workers:
            jobs.update(worker.jobs)
            for id, digest in worker.schedules.items():
                schedules.setdefault(id, set()).add(digest)
        return cls(jobs, schedules)


class Entry(Struct, omit_defaults=True):
    id: str
    own: Definition | None = None
    """What `schedule()` has given it. This wins over any definition from code."""
    version: Version = Version()
    declared: list[Declared] = []
    """The definitions from code, the newest last."""
    is_paused: bool = False
    pause_version: Version = Version()
    moved_to: str = ""
    """The address of the store that ticks it since a move."""
    timing: Timing | None = None
    """The timing that `next_tick` was calculated from."""
    next_tick: float = math.inf
    last_tick: float | None = None
    last_job: tuple[str, ...] = ()
    """The id of the last tick's job, after that of the follow-up which carries it, if any."""
    is_dormant: bool = False
    """Whether it had no definition in force when it last ran."""
    error: str = ""
    """Why its ticks cannot be worked out."""

    def in_force(self, fleet: Fleet) -> Definition | None:
        live = self._live(fleet)
        return self.own or (live[-1].definition if live else None)

    def declare(self, definition: Definition, at: float) -> None:
        """Record that a worker's code has this definition.

        One that no worker has had for a while counts as the newest again, as after a rollback.
        """
        known = [each for each in self.declared if each.definition == definition]
        if not known or at - known[0].live_at > CLOCK_ERROR:
            others = [each for each in self.declared if each.definition != definition]
            self.declared = [*others, Declared(definition, at)][-_MOST_DECLARED:]

    def follow(self, timing: Timing | None, since: float) -> None:
        """Switch to this timing. If it is a new one, its first tick is the first after `since`."""
        if timing == self.timing:
            return
        tick = self.next_tick
        # A tick that is due, and that both timings have, is kept.
        if not (timing and timing.cron and tick <= since and timing.after(tick - 1) == tick):
            self.next_tick = timing.after(since) if timing else math.inf
        self.timing = timing

    def skip_missed(self, now: float) -> None:
        if self.timing and self.next_tick <= now:
            self.next_tick = self.timing.after(self.timing.latest(self.next_tick, now))

    def advance(self, fleet: Fleet, now: float) -> float | None:
        """Bring it up to now. Returns the tick to dispatch, which is the latest that is due."""
        for each in self._live(fleet):
            each.live_at = now
        self.declared = [each for each in self.declared if now - each.live_at < _DECLARED_FOR]
        definition = self.in_force(fleet)
        self.is_dormant = definition is None
        if definition is None:
            # While its workers are only down, it keeps the tick that they have missed.
            if self.id in fleet.jobs and self.id not in fleet.schedules:
                self.follow(None, now)
            return None
        if self.last_tick and self.last_tick > now + CLOCK_ERROR:
            self.last_tick, self.timing = None, None
        self.follow(definition.timing, now)
        if self.is_paused or self.moved_to or self.next_tick > now:
            return None
        self.last_tick = definition.timing.latest(self.next_tick, now)
        self.next_tick = definition.timing.after(self.last_tick)
        return self.last_tick

    def wakes_at(self, now: float) -> float:
        """When a worker must next look at it, unless a change comes first."""
        if self.is_dormant:
            return now + DAY
        tick = math.inf if self.is_paused or self.moved_to else self.next_tick
        is_deploying = sum(each.live_at >= now for each in self.declared) > 1
        return min(tick, now + _DEPLOY_CHECK) if is_deploying else tick

    def is_spent(self, now: float) -> bool:
        """Whether it can be deleted. It is kept for a day, to outvote a change that comes late."""
        return not (self.own or self.declared or self.is_paused) and now - self.version.at >= DAY

    def _live(self, fleet: Fleet) -> list[Declared]:
        digests = fleet.schedules.get(self.id, ())
        return [each for each in self.declared if each.definition.digest in digests]


read_entry = msgspec.msgpack.Decoder(Entry).decode
