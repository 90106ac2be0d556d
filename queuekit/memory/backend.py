"""Each operation of the contract: it takes the one lock, reads the clock, and changes the parts."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Self

from queuekit.contracts import (
    COMMAND,
    Attempts,
    Backend,
    Block,
    BlockEntry,
    Conflicts,
    ConnectionSettings,
    Counts,
    Envelope,
    Filter,
    Finding,
    HistorySize,
    KeptResult,
    Page,
    Record,
    Reservation,
    Reserved,
    Settlement,
    Signal,
    Signalled,
    State,
    StoredJob,
    Survey,
    Upgrade,
    Write,
)
from queuekit.contracts.queues import main_queue
from queuekit.contracts.system import register_at_fork
from queuekit.memory import inspection, settling
from queuekit.memory.history import History
from queuekit.memory.job import Job
from queuekit.memory.paging import page
from queuekit.memory.queue import Queue
from queuekit.memory.records import Records
from queuekit.memory.results import Results
from queuekit.memory.watching import Watcher, Watchers

# Held across a fork, so that a child never inherits half of a change, or a lock without an owner.
_lock = threading.Condition()
register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class MemoryBackend(Backend):
    """A store that one process's threads share. A forked child gets a copy of its own.

    `clock` gives the store's time, in seconds since the epoch.
    """

    address = "memory"

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self._queues: dict[str, Queue] = {}
        self._results = Results()
        self._history = History()
        self._records = Records()
        self._watchers = Watchers(_lock)

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        return cls()

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        with _lock:
            return self._push(jobs, self.clock())

    def reaches(self, queue: str, other: str) -> bool:
        return True

    def reserve(
        self, queue: str, limit: int, token: str, seconds: float, margin: float = 0
    ) -> Reservation:
        with _lock:
            now = self.clock()
            return self._queue(queue, now).reserve(limit, token, seconds, margin, now)

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        with _lock:
            now, stale = self.clock(), set()
            for lease in jobs:
                if job := self._queue(lease.queue, now).held(lease.id, lease.token):
                    job.lease_end = now + seconds
                else:
                    stale.add(lease.id)
            return stale

    def settle(self, settlement: Settlement) -> Conflicts:
        with _lock:
            now, main = self.clock(), main_queue(settlement.queue)
            if conflicts := self._conflicts(settlement, now):
                return conflicts
            settling.apply(self._queue(settlement.queue, now), settlement, now)
            self._push(settlement.jobs, now)
            self._signal(settlement.signals, now)
            for result in settlement.results:
                self._results.write(main, result, now)
            if settlement.history:
                self._history.add(main, settlement.history)
            return conflicts

    def signal(self, signals: Sequence[Signal]) -> Signalled:
        with _lock:
            return self._signal(signals, self.clock())

    def read_signals(self, queue: str, ids: Sequence[str], cursor: str = "") -> Page[Signal]:
        with _lock:
            jobs = self._named(queue, ids, self.clock())
            signals = (signal for job in jobs for signal in job.signals)
            return page(signals, cursor, key=lambda s: [s.id, s.name], size=lambda s: len(s.value))

    def reclaim(self, queue: str, prefix: str, *, crashed: bool) -> int:
        with _lock:
            jobs = self._queue(queue, self.clock()).active.values()
            held = [job for job in jobs if job.token is not None and job.token.startswith(prefix)]
            for job in held:
                job.take_back(crashed=crashed)
                self._watchers.notify(queue)
            return len(held)

    def pause(self, queue: str, seconds: float | None) -> None:
        with _lock:
            now = self.clock()
            self._queue(queue, now).paused_until = math.inf if seconds is None else now + seconds
            if seconds == 0:
                self._watchers.notify(queue)

    def survey(self) -> Survey:
        with _lock:
            now = self.clock()
            commands = self._records.read(COMMAND, None, now)
            survey = Survey({}, set(), {key: record.value for key, record in commands.items()})
            for name in self._queues:
                queue = self._queue(name, now)
                if now < queue.paused_until:
                    survey.paused.add(name)
                elif (wait := queue.seconds_until_ready(now)) is not None:
                    survey.waits[name] = wait
                for job in queue.active.values():
                    if job.cancelled and job.token is not None:
                        survey.cancelled[job.id] = job.terminate
            return survey

    def watch(self) -> Watcher:
        return Watcher(self._watchers)

    def write_records(self, writes: Sequence[Write]) -> bool:
        with _lock:
            written = self._records.write(writes, self.clock())
            if written and any(write.kind == COMMAND for write in writes):
                self._watchers.notify(None)
            return written

    def read_records(self, kind: str, keys: Sequence[str] | None = None) -> dict[str, Record]:
        with _lock:
            return self._records.read(kind, keys, self.clock())

    def scan_records(self, kind: str, cursor: str = "") -> Page[tuple[str, Record]]:
        with _lock:
            return self._records.scan(kind, cursor, self.clock())

    def counts(self) -> dict[str, Counts]:
        with _lock:
            now = self.clock()
            queues = {name: self._queue(name, now).jobs.values() for name in self._queues}
            return {name: inspection.count(jobs, now) for name, jobs in queues.items() if jobs}

    def browse(self, queue: str, state: State, offset: int, limit: int) -> list[StoredJob]:
        with _lock:
            jobs = self._queue(queue, now := self.clock()).jobs.values()
            return inspection.browse(jobs, state, offset, limit, now)

    def scan(
        self, queue: str, state: State, only: Filter, limit: int, cursor: str = ""
    ) -> Page[StoredJob]:
        with _lock:
            jobs = self._queue(queue, now := self.clock()).jobs.values()
            return inspection.scan(jobs, state, only, limit, cursor, now)

    def find(self, ids: Sequence[str], *, small: bool = False) -> list[StoredJob]:
        with _lock:
            now = self.clock()
            jobs = (job for queue in self._queues for job in self._named(queue, ids, now))
            return [job.stored(now, small=small) for job in jobs]

    def cancel(
        self, queue: str, ids: Sequence[str], states: Collection[State], *, terminate: bool = False
    ) -> list[StoredJob]:
        with _lock:
            now = self.clock()
            jobs = [job for job in self._named(queue, ids, now) if job.state(now) in states]
            for job in jobs:
                self._queues[queue].cancel(job, terminate=terminate)
                if job.token is not None:
                    self._watchers.notify(None)
            return [job.stored(now, small=True) for job in jobs]

    def remove(self, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        with _lock:
            now = self.clock()
            jobs = [j for j in self._named(queue, ids, now) if j.state(now) == state != "running"]
            for job in jobs:
                self._queues[queue].delete(job)
            return {job.id for job in jobs}

    def revive(self, queue: str, attempts: Mapping[str, Attempts | None]) -> set[str]:
        with _lock:
            now = self.clock()
            jobs = [job for job in self._named(queue, attempts, now) if job.failed]
            own = self._queues[queue]
            return {job.id for job in jobs if own.revive(job, attempts[job.id], now)}

    def end_delay(self, queue: str, ids: Sequence[str]) -> set[str]:
        with _lock:
            now = self.clock()
            jobs = [job for job in self._named(queue, ids, now) if job.state(now) == "delayed"]
            for job in jobs:
                job.place, job.retry_at = min(job.place, now), min(job.retry_at, now)
                self._watchers.notify(queue)
            return {job.id for job in jobs}

    def read_results(self, ids: Sequence[str], queue: str | None = None) -> list[KeptResult]:
        with _lock:
            return self._results.read(ids, queue, self.clock())

    def scan_results(self, cursor: str = "") -> Page[KeptResult]:
        with _lock:
            return self._results.scan(cursor, self.clock())

    def expire_results(self) -> bool:
        with _lock:
            self._results.expire(self.clock())
            return False

    def list_history(
        self, limit: int, before: str = "", *, id: str = "", queue: str | None = None
    ) -> list[BlockEntry]:
        with _lock:
            return self._history.newest(limit, before, id, queue)

    def read_history(self, blocks: Sequence[BlockEntry]) -> dict[str, bytes]:
        with _lock:
            return self._history.read(blocks)

    def replace_history(self, queue: str, keys: Sequence[str], block: Block | None) -> bool:
        with _lock:
            return self._history.replace(queue, keys, block)

    def trim_history(self, before: str, most_bytes: int) -> HistorySize:
        with _lock:
            self._history.trim(before, most_bytes)
            return self._history.size()

    def history_size(self) -> HistorySize:
        with _lock:
            return self._history.size()

    def migrate(self, upgrade: Upgrade | None = None) -> None:
        """Memory has no structures to create, so it is always up to date."""
        if upgrade:
            upgrade.convert(self)

    def migration_script(self) -> str:
        return ""

    def diagnose(self) -> list[Finding]:
        text = "Jobs are kept in this process's memory, and end with it."
        return [Finding("durability", "warning", text, "Outside tests, use a database or Redis.")]

    def close(self) -> None:
        """Memory has no connections to close."""

    def _queue(self, name: str, now: float) -> Queue:
        """The queue as it is at this time."""
        if name not in self._queues:
            self._queues[name] = Queue(partial(self._watchers.notify, name))
        self._queues[name].advance(now)
        return self._queues[name]

    def _named(self, queue: str, ids: Iterable[str], now: float) -> list[Job]:
        """Those of the jobs that the queue holds, each once."""
        jobs = self._queue(queue, now).jobs
        return [jobs[id] for id in dict.fromkeys(ids) if id in jobs]

    def _push(self, jobs: Sequence[Envelope], now: float) -> dict[str, str]:
        holders = ((job.id, self._queue(job.queue, now).push(job, now)) for job in jobs)
        return {id: holder for id, holder in holders if holder}

    def _signal(self, signals: Sequence[Signal], now: float) -> Signalled:
        answer = Signalled(set(), {})
        for signal in signals:
            queue = self._queue(signal.queue, now)
            if not (job := queue.jobs.get(signal.id)):
                answer.absent.add(signal.id)
            elif holder := queue.deliver(job, signal, now):
                answer.duplicates[signal.id] = holder
        return answer

    def _conflicts(self, settlement: Settlement, now: float) -> Conflicts:
        conflicts = settling.find_conflicts(self._queue(settlement.queue, now), settlement, now)
        pushed = {(job.queue, job.id) for job in settlement.jobs}
        for signal in settlement.signals:
            stored = self._queue(signal.queue, now).jobs
            if signal.id not in stored and (signal.queue, signal.id) not in pushed:
                conflicts.absent.add(signal.id)
        exclusive = [result.id for result in settlement.results if result.exclusive]
        kept = self._results.read(exclusive, main_queue(settlement.queue), now)
        conflicts.taken = {result.id for result in kept}
        return conflicts
