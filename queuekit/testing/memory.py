"""The backend contract in its plainest form: one dict of jobs, scanned under one lock."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_BYTES,
    ConnectionSettings,
    Counts,
    Envelope,
    Finding,
    History,
    Outcome,
    Record,
    Reservation,
    Reserved,
    State,
    StoredJob,
    Survey,
)

# Held across a fork, so that a child never inherits half of a change, or a lock without an owner.
_lock = threading.Condition()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@dataclass
class _Job:
    id: str
    queue: str
    name: str
    payload: bytes
    headers: str
    priority: int
    history: History | None
    failed: bool
    place: float
    """When it became or becomes ready, or failed. A lease leaves this as it is."""
    token: str | None = None
    deadline: float = 0.0

    @property
    def at(self) -> float:
        return self.place if self.token is None else self.deadline

    def state(self, now: float) -> State:
        if self.failed:
            return "failed"
        if self.at <= now:
            return "ready"
        return "delayed" if self.token is None else "running"

    def turn(self) -> tuple[int, float, str]:
        return -self.priority, self.place, self.id

    def take_back(self, *, crashed: bool) -> None:
        self.token = None
        if crashed:
            past = self.history or History()
            self.history = replace(past, attempts=past.attempts + 1, crashes=past.crashes + 1)

    def lease(self, token: str, deadline: float) -> Reserved:
        self.token, self.deadline = token, deadline
        return Reserved(
            self.id, self.queue, token, self.name, self.payload, self.headers, self.history
        )

    def stored(self, now: float) -> StoredJob:
        content = self.name, self.payload, self.headers, self.priority
        return StoredJob(self.id, self.queue, *content, self.state(now), self.at, self.history)


class _Watcher:
    def __init__(self, watchers: set["_Watcher"]) -> None:
        self.changed: set[str] = set()
        self._watchers = watchers

    def wait(self, timeout: float) -> set[str]:
        with _lock:
            _lock.wait_for(lambda: self.changed, timeout)
            changed, self.changed = self.changed, set()
            return changed

    def close(self) -> None:
        with _lock:
            self._watchers.discard(self)


class MemoryBackend:
    """A store that one process's threads share. A forked child gets a copy of its own.

    `clock` gives the store's time, in seconds since the epoch.
    """

    address = "memory"

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._jobs: dict[tuple[str, str], _Job] = {}
        self._paused_until: dict[str, float] = {}
        self._records: dict[tuple[str, str], tuple[bytes, float, float]] = {}
        self._watchers: set[_Watcher] = set()

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        return cls()

    def push(self, jobs: Sequence[Envelope]) -> None:
        with _lock:
            now = self._clock()
            for job in jobs:
                content = job.name, job.payload, job.headers, job.priority, job.history
                place = now + job.delay if job.at is None else job.at
                new = _Job(job.id, job.queue, *content, job.failed, place)
                self._jobs.setdefault((job.queue, job.id), new)
                self._wake(job.queue)

    def reserve(self, queue: str, limit: int, token: str, seconds: float) -> Reservation:
        with _lock:
            now = self._clock()
            if queue in self._paused(now):
                return Reservation([], None)
            ready = sorted(self._select(queue, "ready", now), key=_Job.turn)
            for job in ready:
                if job.token is not None:
                    job.take_back(crashed=True)
            leased = [job.lease(token, now + seconds) for job in _fitting(ready[:limit])]
            return Reservation(leased, self._waits(now).get(queue))

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        with _lock:
            deadline, stale = self._clock() + seconds, set()
            for lease in jobs:
                if job := self._held(lease):
                    job.deadline = deadline
                else:
                    stale.add(lease.id)
            return stale

    def settle(self, done: Sequence[Reserved], outcomes: Sequence[Outcome] = ()) -> set[str]:
        with _lock:
            now, stale = self._clock(), set()
            for lease in done:
                if self._held(lease):
                    del self._jobs[lease.queue, lease.id]
                else:
                    stale.add(lease.id)
            for outcome in outcomes:
                if job := self._held(outcome.job):
                    self._apply(job, outcome, now)
                else:
                    stale.add(outcome.job.id)
            return stale

    def reclaim(self, queue: str, prefix: str, *, crashed: bool) -> int:
        with _lock:
            count = 0
            for job in self._jobs.values():
                if job.queue == queue and job.token is not None and job.token.startswith(prefix):
                    job.take_back(crashed=crashed)
                    self._wake(queue)
                    count += 1
            return count

    def pause(self, queue: str, seconds: float | None) -> None:
        with _lock:
            self._paused_until[queue] = _end(self._clock(), seconds)
            if seconds == 0:
                self._wake(queue)

    def survey(self) -> Survey:
        with _lock:
            now = self._clock()
            paused = self._paused(now)
            waits = {queue: wait for queue, wait in self._waits(now).items() if queue not in paused}
            signals = {key: record.value for key, record in self.read_records("signal").items()}
            return Survey(waits, paused, signals)

    def watch(self) -> _Watcher:
        with _lock:
            watcher = _Watcher(self._watchers)
            self._watchers.add(watcher)
            return watcher

    def write_record(self, kind: str, key: str, value: bytes, seconds: float | None) -> None:
        with _lock:
            now = self._clock()
            self._records[kind, key] = value, now, _end(now, seconds)
            if seconds == 0:
                del self._records[kind, key]

    def read_records(self, kind: str) -> dict[str, Record]:
        with _lock:
            now = self._clock()
            return {
                key: Record(value, now - written)
                for (its_kind, key), (value, written, end) in self._records.items()
                if its_kind == kind and now < end
            }

    def counts(self) -> dict[str, Counts]:
        with _lock:
            now = self._clock()
            found: dict[str, Counts] = {}
            for job in self._jobs.values():
                counts, state = found.setdefault(job.queue, Counts()), job.state(now)
                setattr(counts, state, getattr(counts, state) + 1)
                if state == "ready":
                    counts.oldest_ready_seconds = max(
                        counts.oldest_ready_seconds or 0.0, now - job.at
                    )
            return found

    def browse(self, queue: str, state: State, offset: int, limit: int) -> list[StoredJob]:
        with _lock:
            now = self._clock()
            jobs = self._select(queue, state, now)
            jobs.sort(key=lambda job: job.turn() if state == "ready" else (0, job.at, job.id))
            return [job.stored(now) for job in _fitting(jobs[offset : offset + limit])]

    def find(self, ids: Sequence[str]) -> list[StoredJob]:
        with _lock:
            now, wanted = self._clock(), set(ids)
            return [job.stored(now) for job in self._jobs.values() if job.id in wanted]

    def remove(self, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        with _lock:
            if state == "running":
                return set()
            removed = {job.id for job in self._select(queue, state, self._clock())} & set(ids)
            for id in removed:
                del self._jobs[queue, id]
            return removed

    def revive(self, queue: str, ids: Sequence[str]) -> set[str]:
        with _lock:
            now = self._clock()
            revived = {job.id for job in self._select(queue, "failed", now)} & set(ids)
            for id in revived:
                job = self._jobs[queue, id]
                job.failed, job.place, job.history = False, now, None
                self._wake(queue)
            return revived

    def migrate(self) -> None:
        """Memory has no structures to create."""

    def migration_script(self) -> str:
        return ""

    def diagnose(self) -> list[Finding]:
        text = "Jobs are kept in this process's memory, and end with it."
        return [Finding("durability", "warning", text, "Outside tests, use a database or Redis.")]

    def close(self) -> None:
        """Memory has no connections to close."""

    def _select(self, queue: str, state: State, now: float) -> list[_Job]:
        jobs = self._jobs.values()
        return [job for job in jobs if job.queue == queue and job.state(now) == state]

    def _held(self, lease: Reserved) -> _Job | None:
        job = self._jobs.get((lease.queue, lease.id))
        return job if job and job.token == lease.token else None

    def _apply(self, job: _Job, outcome: Outcome, now: float) -> None:
        if outcome.history is not None:
            job.history = outcome.history
        if outcome.action == "fail":
            job.token, job.failed, job.place = None, True, now
        elif outcome.action == "release":
            job.token = None
            if outcome.delay is not None:
                job.place = now + outcome.delay
            self._wake(job.queue)

    def _paused(self, now: float) -> set[str]:
        return {queue for queue, until in self._paused_until.items() if now < until}

    def _waits(self, now: float) -> dict[str, float]:
        waits: dict[str, float] = {}
        for job in self._jobs.values():
            if not job.failed:
                waits[job.queue] = min(waits.get(job.queue, math.inf), max(job.at - now, 0.0))
        return waits

    def _wake(self, queue: str) -> None:
        for watcher in self._watchers:
            watcher.changed.add(queue)
            _lock.notify_all()


def _end(now: float, seconds: float | None) -> float:
    return math.inf if seconds is None else now + seconds


def _fitting(jobs: list[_Job]) -> list[_Job]:
    """The first jobs, up to the one that fills a batch."""
    size = 0
    for count, job in enumerate(jobs, 1):
        size += len(job.payload)
        if size >= BATCH_BYTES:
            return jobs[:count]
    return jobs
