"""Each operation of the backend contract, as calls of one script for each queue."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, Self

from msgspec import UNSET
from msgspec.json import encode
from redis import ConnectionPool

from queuekit.contracts import (
    BATCH_BYTES,
    BATCH_JOBS,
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
    grouping,
    uniqueness,
)
from queuekit.errors import ConfigError, ConnectionFailed, OutcomeUnknown
from queuekit_redis import keys, server, topology
from queuekit_redis.keys import FORMAT, SHARED, micros
from queuekit_redis.settings import read
from queuekit_redis.transport import Call, Transport
from queuekit_redis.watcher import Subscription

_FOR_EVER = 1e9
_UNLISTED, _ALL_STORED = 0, 1
"""Replies of push.lua."""


class RedisBackend(Backend):
    def __init__(self, settings: ConnectionSettings) -> None:
        client = settings.clients.get("redis")
        servers = topology.from_client(client) if client else topology.from_settings(read(settings))
        patience = settings.number("REDIS_TIMEOUT", 5, 0.01)
        self._transport = Transport(servers, settings.prefix, patience, self._admit)
        self._allow_eviction = settings.flag("QUEUE_ALLOW_EVICTION", False)
        self._replicas = settings.integer("REDIS_WAIT_REPLICAS", 0, 0, inherit=False)
        self._queues: list[str] = []
        self._format_checked = False
        self.address = servers.address

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        return cls(settings)

    def export_settings(self) -> dict[str, str]:
        return self._transport.topology.export()

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        return self._store("push", jobs)

    def push_next(self, jobs: Sequence[Envelope]) -> None:
        self._store("push next", jobs)

    def _store(self, script: str, jobs: Sequence[Envelope]) -> dict[str, str]:
        by_queue: dict[str, list[Envelope]] = {}
        for job in jobs:
            by_queue.setdefault(job.queue, []).append(job)
        calls = [_push(script, queue, own, "") for queue, own in by_queue.items()]
        replies = self._run_all(calls, self._replicas)
        if replies.count(_ALL_STORED) == len(replies):
            return {}
        try:
            for n, (queue, own) in enumerate(by_queue.items()):
                if replies[n] == _UNLISTED:
                    self._register(queue)
                    call = _push(script, queue, own, FORMAT)
                    (replies[n],) = self._run_all([call], self._replicas)
        except ConnectionFailed as error:
            if any(replies):
                raise OutcomeUnknown(str(error)) from error
            raise
        duplicates = (pair for reply in replies if reply != _ALL_STORED for pair in reply)
        return {id.decode(): holder.decode() for id, holder in duplicates}

    def reserve(self, queue: str, limit: int, token: str, seconds: float) -> Reservation:
        wait, ids, records, marks, waited = self._run(
            "reserve", queue, limit, BATCH_BYTES, token, micros(seconds)
        )
        jobs = list(map(partial(keys.reserved, queue, token), ids, records))
        for job, mark in zip(jobs, marks, strict=False):
            if mark:
                known = keys.decode_mark(mark)
                job.attempts, job.key, job.group = known.attempts, known.key, known.group
        return Reservation(jobs, _seconds(wait), waited / 1e6)

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        calls = [
            ("renew", queue, (micros(seconds), encode(ids))) for queue, ids in _ids(jobs).items()
        ]
        return _decoded(chain(*self._run_all(calls)))

    def settle(self, done: Sequence[Reserved], outcomes: Sequence[Outcome] = ()) -> set[str]:
        finished = _ids(done)
        holding: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for job in done:
            if (job.key or job.group) and (
                job.key[:1] == uniqueness.FINISHED or grouping.has_limits(job.group)
            ):
                holding[job.queue][job.id] = [job.key, job.group]
        others, records = defaultdict(list), defaultdict(list)
        for outcome in outcomes:
            others[outcome.job.queue].append(keys.settlement(outcome))
            if outcome.successor:
                records[outcome.job.queue].append(keys.record(outcome.successor))
        calls = [
            ("settle", q, (encode(finished[q]), encode(holding[q]), encode(others[q]), *records[q]))
            for q in finished.keys() | others.keys()
        ]
        return _decoded(chain(*self._run_all(calls)))

    def reclaim(self, queue: str, prefix: str, *, crashed: bool) -> int:
        total, count = 0, BATCH_JOBS
        while count >= BATCH_JOBS:
            count = self._run("reclaim", queue, prefix, int(crashed))
            total += count
        return total

    def pause(self, queue: str, seconds: float | None) -> None:
        if seconds != 0:
            self._register(queue)
        self._run("pause", queue, micros(_FOR_EVER if seconds is None else seconds))

    def survey(self) -> Survey:
        replies, (signals,) = self._on_each_queue(
            "survey", (), ("read_records", SHARED, ["signal"])
        )
        return Survey(
            {q: wait / 1e6 for q, (paused, wait) in replies.items() if wait >= 0 and not paused},
            {queue for queue, (paused, _) in replies.items() if paused},
            {key.decode(): value for key, value, _ in signals},
        )

    def watch(self) -> Subscription:
        self._check_format()
        return Subscription(self._transport)

    def write_records(self, writes: Sequence[Write]) -> bool:
        args: list[str | bytes | int] = []
        for write in writes:
            lifetime = "" if write.seconds is None else micros(write.seconds)
            expect = b"" if write.expect is UNSET else b"-" if write.expect is None else b"="
            args += write.kind, write.key, write.value, lifetime, expect + (write.expect or b"")
        return bool(self._run("write_records", SHARED, *args))

    def read_records(self, kind: str, keys: Sequence[str] | None = None) -> dict[str, Record]:
        found = self._run("read_records", SHARED, kind, *keys or ()) if keys is None or keys else []
        return {key.decode(): Record(value, age / 1e6) for key, value, age in found}

    def counts(self) -> dict[str, Counts]:
        replies, _ = self._on_each_queue("counts", ())
        return {
            queue: Counts(ready, delayed, running, failed, _seconds(age))
            for queue, (ready, delayed, running, failed, age) in replies.items()
            if ready or delayed or running or failed
        }

    def browse(self, queue: str, state: State, offset: int, limit: int) -> list[StoredJob]:
        page = self._run("browse", queue, state, offset, limit, BATCH_BYTES)
        return [keys.stored(queue, job) for job in page]

    def find(self, ids: Sequence[str]) -> list[StoredJob]:
        replies, _ = self._on_each_queue("find", list(dict.fromkeys(ids)))
        return [keys.stored(queue, job) for queue, found in replies.items() for job in found]

    def remove(self, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        return _decoded(self._run("remove", queue, state, *ids))

    def revive(self, queue: str, ids: Sequence[str]) -> set[str]:
        return _decoded(self._run("revive", queue, *ids))

    def migrate(self) -> None:
        self._check_format()
        self._register("")

    def migration_script(self) -> str:
        return ""

    def diagnose(self) -> list[Finding]:
        findings: list[Finding] = []
        with self._transport.reaching():
            for pool in self._transport.topology.pools():
                found = server.examine(pool, allow_eviction=self._allow_eviction)
                findings += [finding for finding in found if finding not in findings]
        if all(finding.level != "error" for finding in findings):
            self._check_format()
        return findings

    def close(self) -> None:
        self._transport.close()

    def _admit(self, pool: ConnectionPool) -> None:
        for finding in server.examine(pool, allow_eviction=self._allow_eviction):
            if finding.level == "error":
                raise ConfigError(f"Cannot use {self.address}. {finding.text} {finding.fix}")

    def _run(self, name: str, queue: str, *args: str | bytes | int) -> Any:
        return self._run_all([(name, queue, args)])[0]

    def _run_all(self, calls: Sequence[Call], replicas: int = 0) -> list[Any]:
        self._check_format()
        return self._transport.run_all(calls, replicas)

    def _register(self, queue: str) -> None:
        try:
            self._accept(self._transport.run("register", SHARED, FORMAT, queue))
        except OutcomeUnknown as error:
            raise ConnectionFailed(str(error)) from error  # no job is affected either way

    def _check_format(self) -> None:
        if not self._format_checked:
            try:
                self._accept(self._transport.run("queues", SHARED)[0])
            except OutcomeUnknown as error:
                raise ConnectionFailed(str(error)) from error  # it only reads

    def _accept(self, format: int) -> None:
        if format > FORMAT:
            raise ConfigError(
                f"{self.address} holds jobs in format {format}, and this release of queuekit "
                f"reads format {FORMAT}. Upgrade queuekit and queuekit-redis."
            )
        self._format_checked = True

    def _on_each_queue(
        self, name: str, args: Sequence[str], *beside: Call
    ) -> tuple[dict[str, Any], list[Any]]:
        """Run a script on every queue: one round trip, unless the list of queues has changed."""
        while True:
            known = self._queues
            calls = [("queues", SHARED, ()), *beside, *((name, queue, args) for queue in known)]
            (format, names), *replies = self._run_all(calls)
            self._accept(format)
            self._queues = sorted(_decoded(names))
            if self._queues == known:
                return dict(zip(known, replies[len(beside) :], strict=True)), replies[: len(beside)]


def _push(script: str, queue: str, jobs: list[Envelope], format: int | str) -> Call:
    args: list[str | bytes | int] = [format, b""]
    special = {}
    for n, job in enumerate(jobs):
        args += job.id, keys.record(job)
        if place := keys.placement(job):
            special[n] = place
    if special:
        args[1] = encode(special)
    return "push plain" if script == "push" and not special else script, queue, args


def _ids(jobs: Sequence[Reserved]) -> dict[str, dict[str, list[str]]]:
    """By queue, then by token."""
    ids: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for (queue, token), run in groupby(jobs, attrgetter("queue", "token")):
        ids[queue].setdefault(token, []).extend(map(attrgetter("id"), run))
    return ids


def _decoded(names: Iterable[bytes]) -> set[str]:
    return {name.decode() for name in names}


def _seconds(micros: int) -> float | None:
    return None if micros < 0 else micros / 1e6
