"""A store in memory that remembers what was dispatched to it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from time import time
from typing import Any

from msgspec import structs

from queuekit.contracts import Conflicts, Envelope, Settlement, Signal, Signalled, uniqueness
from queuekit.contracts.queues import is_internal
from queuekit.jobs.arguments import Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.payloads import plain_arguments
from queuekit.memory import MemoryBackend

INSTANT = 1e-6


class Clock:
    """Stands still until it is moved."""

    def __init__(self) -> None:
        self.now = time()

    def reach(self, moment: float) -> None:
        self.now = max(self.now, moment)


@dataclass(frozen=True)
class Dispatched:
    """A job that has been stored."""

    name: str
    arguments: dict[str, Any]
    """By name, as the handler will get them, with its defaults."""
    id: str
    queue: str
    connection: str
    priority: int
    delay: float
    at: datetime | None
    payload: bytes = field(repr=False)

    def __str__(self) -> str:
        options = {"priority": self.priority, "delay": self.delay, "at": self.at}
        given = "".join(f", {name} {value}" for name, value in options.items() if value)
        return f"{show_call(self.name, self.arguments)} on {self.queue}{given}"


class Recording(MemoryBackend):
    def __init__(self, connection: str, clock: Clock, log: dict[str, Dispatched]) -> None:
        super().__init__(lambda: clock.now)
        self._connection = connection
        self._time = clock
        self._log = log
        self._waiting: dict[str, Envelope] = {}
        """Jobs that wait for a signal. Each counts as dispatched only once it gets one."""

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        self._move_clock(jobs)
        duplicates = super().push(jobs)
        self._note(jobs, duplicates)
        return duplicates

    def settle(self, settlement: Settlement) -> Conflicts:
        if settlement.jobs or settlement.signals:
            self._move_clock(settlement.jobs)
        if not (conflicts := super().settle(settlement)):
            self._note(settlement.jobs, {})
            self._note(self._woken(settlement.signals), {})
        return conflicts

    def signal(self, signals: Sequence[Signal]) -> Signalled:
        self._move_clock([])
        answer = super().signal(signals)
        self._note(self._woken(signals), answer.duplicates)
        return answer

    def forget_waiting(self) -> None:
        self._waiting.clear()

    def _move_clock(self, jobs: Sequence[Envelope]) -> None:
        if any(job.at or (job.wait and job.wait.not_before) for job in jobs):
            # Such a time was probably computed from the real clock. The fake clock catches up with
            # that, so that "in an hour" is an hour away.
            self._time.reach(time())
        # Each write gets its own time, so jobs run in the order of their dispatch.
        self._time.now += INSTANT

    def _woken(self, signals: Sequence[Signal]) -> list[Envelope]:
        jobs = (self._waiting.pop(each.id, None) for each in signals)
        return [
            structs.replace(job, delay=job.wait.delay, at=job.wait.not_before, wait=None)
            for job in jobs
            if job and job.wait
        ]

    def _note(self, jobs: Iterable[Envelope], duplicates: Mapping[str, str]) -> None:
        for job in jobs:
            if is_internal(job.queue):
                continue
            if job.wait:
                self._waiting[job.id] = job
            elif job.id not in duplicates:
                self._log.setdefault(job.id, self._describe(job))
            elif job.key[0] == uniqueness.DEBOUNCED:
                first = duplicates[job.id]
                self._log[first] = replace(self._describe(job), id=first)

    def _describe(self, job: Envelope) -> Dispatched:
        at = None if job.at is None else datetime.fromtimestamp(job.at, UTC)
        place = job.id, job.queue, self._connection, job.priority, job.delay, at
        return Dispatched(job.name, arguments_of(job.name, job.payload), *place, job.payload)


def arguments_of(name: str, payload: bytes) -> dict[str, Any]:
    if handler := handlers.get(name):
        with suppress(Mismatch):
            return handler.arguments.named(payload)
    return plain_arguments(payload)


def show_call(name: str, arguments: dict[str, Any]) -> str:
    shown = (f"{key}={value!r}" for key, value in arguments.items())
    return f"{name}({', '.join(text if len(text) < 200 else f'{text[:200]}...' for text in shown)})"
