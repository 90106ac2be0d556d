"""One dict of jobs, scanned under one lock."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from msgspec import UNSET
from msgspec.structs import replace

from queuekit.contracts import (
    Backend,
    ConnectionSettings,
    Counts,
    Envelope,
    Finding,
    Outcome,
    Record,
    Reservation,
    Reserved,
    State,
    StoredJob,
    Survey,
    Write,
    uniqueness,
)
from queuekit.contracts.presence import SIGNAL
from queuekit.contracts.system import register_at_fork
from queuekit.memory.groups import Groups
from queuekit.memory.job import Job, fitting

# Held across a fork, so that a child never inherits half of a change, or a lock without an owner.
_lock = threading.Condition()
register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_ANYTHING = ""
"""In place of a queue: only a survey can tell what has changed."""


class _Kept(NamedTuple):
    value: bytes
    written: float
    end: float


class _Watcher:
    def __init__(self, watchers: set["_Watcher"]) -> None:
        self.changed: set[str] = set()
        self._watchers = watchers

    def wait(self, timeout: float) -> set[str] | None:
        with _lock:
            _lock.wait_for(lambda: self.changed, timeout)
            changed, self.changed = self.changed, set()
            return None if _ANYTHING in changed else changed

    def close(self) -> None:
        with _lock:
            self._watchers.discard(self)


class MemoryBackend(Backend):
    """A store that one process's threads share. A forked child gets a copy of its own.

    `clock` gives the store's time, in seconds since the epoch.
    """

    address = "memory"

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._jobs: dict[tuple[str, str], Job] = {}
        self._holders: dict[tuple[str, str], Job] = {}
        self._groups = Groups()
        self._paused_until: dict[str, float] = {}
        self._records: dict[tuple[str, str], _Kept] = {}
        self._watchers: set[_Watcher] = set()

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        return cls()

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        with _lock:
            now = self._clock()
            return {job.id: holder for job in jobs if (holder := self._store(job, now))}

    def reserve(self, queue: str, limit: int, token: str, seconds: float) -> Reservation:
        with _lock:
            now = self._clock()
            if queue in self._paused(now):
                return Reservation([], None)
            for job in self._select(queue, "ready", now):
                if job.token is not None:
                    job.take_back(crashed=True)
                job.due = 0
            chosen = self._groups.choose(self._in(queue), limit, now)
            waited = now - chosen[0].place if chosen else 0
            leased = [job.lease(token, now + seconds) for job in chosen]
            return Reservation(leased, self._waits(now).get(queue), waited)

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
                    self._delete(lease.queue, lease.id)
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
            signals = {key: record.value for key, record in self.read_records(SIGNAL).items()}
            return Survey(waits, paused, signals)

    def watch(self) -> _Watcher:
        with _lock:
            watcher = _Watcher(self._watchers)
            self._watchers.add(watcher)
            return watcher

    def write_records(self, writes: Sequence[Write]) -> bool:
        with _lock:
            now = self._clock()
            self._records = {name: kept for name, kept in self._records.items() if now < kept.end}
            for write in writes:
                kept = self._records.get((write.kind, write.key))
                if write.expect not in (UNSET, kept.value if kept else None):
                    return False
            for write in writes:
                end = _end(now, write.seconds)
                self._records[write.kind, write.key] = _Kept(write.value, now, end)
                if write.kind == SIGNAL:
                    self._wake(_ANYTHING)
            return True

    def read_records(self, kind: str, keys: Sequence[str] | None = None) -> dict[str, Record]:
        with _lock:
            now, wanted = self._clock(), set(keys or ())
            return {
                key: Record(value, now - written)
                for (its_kind, key), (value, written, end) in self._records.items()
                if its_kind == kind and now < end and (keys is None or key in wanted)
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
            return [job.stored(now) for job in fitting(jobs[offset : offset + limit])]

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
                self._delete(queue, id)
            return removed

    def revive(self, queue: str, ids: Sequence[str]) -> set[str]:
        with _lock:
            now = self._clock()
            revived = {job.id for job in self._select(queue, "failed", now)} & set(ids)
            for id in revived:
                job = self._jobs[queue, id]
                job.failed, job.place, job.due, job.attempts = False, now, 0, None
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

    def _in(self, queue: str) -> list[Job]:
        return [job for job in self._jobs.values() if job.queue == queue]

    def _select(self, queue: str, state: State, now: float) -> list[Job]:
        return [job for job in self._in(queue) if job.state(now) == state]

    def _store(self, job: Envelope, now: float) -> str | None:
        """The id of the job that holds its key, if that is another."""
        if (job.queue, job.id) in self._jobs:
            return None
        holder = self._holders.get((job.queue, job.key[1:]))
        new = Job.of(job, now)
        if not (new.holds and holder and holder.holds):
            holder = None
        elif job.key[0] == uniqueness.DEBOUNCED and holder.key[0] != uniqueness.FINISHED:
            new.id = holder.id
        else:
            return holder.id
        self._jobs[job.queue, new.id] = new
        if new.holds:
            self._holders[job.queue, job.key[1:]] = new
        self._groups.pushed(new)
        self._wake(job.queue)
        return holder.id if holder else None

    def _delete(self, queue: str, id: str) -> None:
        job = self._jobs.pop((queue, id))
        job.holds = False
        if job.group:
            self._wake(queue)

    def _held(self, lease: Reserved) -> Job | None:
        job = self._jobs.get((lease.queue, lease.id))
        return job if job and job.token == lease.token else None

    def _apply(self, job: Job, outcome: Outcome, now: float) -> None:
        if outcome.attempts is not None:
            job.attempts = outcome.attempts
        if outcome.failure and outcome.action != "keep":
            self._groups.failed(job, now)
        if outcome.successor:
            self._delete(job.queue, job.id)
            successor = outcome.successor
            self._store(successor if successor.delay else replace(successor, at=job.place), now)
        elif outcome.action == "fail":
            job.token, job.failed, job.holds, job.place = None, True, False, now
        elif outcome.action == "release":
            job.release(outcome.delay, now)
        if outcome.action == "release" or job.group:
            self._wake(job.queue)

    def _paused(self, now: float) -> set[str]:
        return {queue for queue, until in self._paused_until.items() if now < until}

    def _waits(self, now: float) -> dict[str, float]:
        queues = {job.queue for job in self._jobs.values()}
        times = {queue: self._groups.soonest(self._in(queue), now) for queue in queues}
        return {queue: max(at - now, 0.0) for queue, at in times.items() if at < math.inf}

    def _wake(self, queue: str) -> None:
        for watcher in self._watchers:
            watcher.changed.add(queue)
            _lock.notify_all()


def _end(now: float, seconds: float | None) -> float:
    return math.inf if seconds is None else now + seconds
