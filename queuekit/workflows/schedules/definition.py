"""What a schedule dispatches, and when."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from queuekit.contracts import Envelope, uniqueness
from queuekit.contracts.spec import JobSpec, Target, read_headers
from queuekit.ids import derived_id, new_id, new_stamp
from queuekit.jobs import cron
from queuekit.lifecycle.debouncing import is_debounced


class Timing(Struct, frozen=True, omit_defaults=True, gc=False):
    """A cron expression in a zone, or else an interval in seconds."""

    cron: str = ""
    timezone: str = "UTC"
    every: float = 0.0

    def after(self, moment: float) -> float:
        """The tick that follows a tick, or the schedule's start. It is infinite if none does."""
        return (
            _cron_after(self.cron, self.timezone, int(moment)) if self.cron else moment + self.every
        )

    def latest(self, tick: float, now: float) -> float:
        """The last tick that is due by now, from this one on, or else this one."""
        if tick > now or self.after(tick) > now:
            return tick
        if self.cron:
            return cron.latest_tick(self.cron, self.timezone, tick, now) or tick
        return tick + (now - tick) // self.every * self.every

    def ticks_from(self, tick: float) -> Iterator[float]:
        while tick < math.inf:
            yield tick
            tick = self.after(tick)


@lru_cache(maxsize=4096)
def _cron_after(expression: str, zone: str, moment: int) -> float:
    """Return the next tick. It is cached, because many schedules ask with the same arguments."""
    return next(cron.ticks(expression, zone, moment), math.inf)


class Definition(Struct, frozen=True, omit_defaults=True, gc=False):
    target: Target
    timing: Timing
    skips_overlap: bool = False
    payload: bytes = b"{}"
    key: str = ""
    group: str = ""
    """For `@job(cron=...)`, `key` and `group` are empty. A worker adds them to each tick's job."""

    @classmethod
    def of(cls, spec: JobSpec) -> "Definition":
        return cls(
            spec.target, Timing(spec.cron, spec.timezone, spec.every), spec.overlap == "skip"
        )

    @property
    def digest(self) -> str:
        """A hash that is the same for equal definitions.

        The definition is decoded first, so that 60 and 60.0 do not differ.
        """
        return derived_id(msgspec.msgpack.decode(msgspec.msgpack.encode(self), type=Definition))

    def job_for(self, tick: float) -> Envelope:
        job = self.target.envelope(new_id(), self.payload)
        job.headers = replace(read_headers(job.headers), scheduled_at=tick).encode()
        job.delay, job.key, job.group = 0, self.key, self.group
        if is_debounced(job.key):
            job.key = uniqueness.with_stamp(job.key, uniqueness.Stamp(new_stamp()))
        return job


def in_code(specs: Iterable[JobSpec]) -> dict[str, Definition]:
    """The schedules that these jobs declare. Each one's id is its job's name."""
    return {spec.target.name: Definition.of(spec) for spec in specs if spec.is_scheduled}
