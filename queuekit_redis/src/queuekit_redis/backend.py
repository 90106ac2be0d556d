"""The backend contract on Redis. Each operation is passed to the module that has its job."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Self

from redis import ConnectionPool

from queuekit.contracts import (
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
from queuekit.errors import ConfigError
from queuekit_redis import (
    history,
    inspection,
    leasing,
    migrations,
    records,
    results,
    server,
    topology,
    writing,
)
from queuekit_redis.settings import read
from queuekit_redis.store import Store
from queuekit_redis.transport import Transport
from queuekit_redis.unlisting import Unlister
from queuekit_redis.watcher import Subscription


class RedisBackend(Backend):
    def __init__(self, settings: ConnectionSettings) -> None:
        client = settings.clients.get("redis")
        servers = topology.from_client(client) if client else topology.from_settings(read(settings))
        timeout = settings.number("REDIS_TIMEOUT", 5, 0.01)
        self._transport = Transport(servers, settings.prefix, timeout, self._admit)
        self._store = Store(self._transport)
        self._unlister = Unlister(self._store)
        self._allow_eviction = settings.flag("QUEUE_ALLOW_EVICTION", False)
        self._replicas = settings.integer("REDIS_WAIT_REPLICAS", 0, 0, inherit=False)
        self.address = servers.address

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        return cls(settings)

    def export_settings(self) -> dict[str, str]:
        return self._transport.topology.export()

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        return writing.push(self._store, jobs, self._replicas)

    def reaches(self, queue: str, other: str) -> bool:
        # One server could change any two queues, but then a cluster would take an untried path.
        return main_queue(queue) == main_queue(other)

    def reserve(
        self, queue: str, limit: int, token: str, seconds: float, margin: float = 0
    ) -> Reservation:
        return leasing.reserve(self._store, queue, limit, token, seconds, margin)

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        return leasing.renew(self._store, jobs, seconds)

    def settle(self, settlement: Settlement) -> Conflicts:
        return writing.settle(self._store, settlement)

    def signal(self, signals: Sequence[Signal]) -> Signalled:
        return writing.signal(self._store, signals, self._replicas)

    def read_signals(self, queue: str, ids: Sequence[str], cursor: str = "") -> Page[Signal]:
        return inspection.read_signals(self._store, queue, ids, cursor)

    def reclaim(self, queue: str, prefix: str, *, crashed: bool) -> int:
        return leasing.reclaim(self._store, queue, prefix, crashed=crashed)

    def pause(self, queue: str, seconds: float | None) -> None:
        leasing.pause(self._store, queue, seconds)

    def survey(self) -> Survey:
        return leasing.survey(self._store, self._unlister)

    def watch(self) -> Subscription:
        self._store.check_format()
        return Subscription(self._transport)

    def write_records(self, writes: Sequence[Write]) -> bool:
        return records.write(self._store, writes)

    def read_records(self, kind: str, keys: Sequence[str] | None = None) -> dict[str, Record]:
        return records.read(self._store, kind, keys)

    def scan_records(self, kind: str, cursor: str = "") -> Page[tuple[str, Record]]:
        return records.scan(self._store, kind, cursor)

    def counts(self) -> dict[str, Counts]:
        return inspection.counts(self._store)

    def browse(self, queue: str, state: State, offset: int, limit: int) -> list[StoredJob]:
        return inspection.browse(self._store, queue, state, offset, limit)

    def scan(
        self, queue: str, state: State, only: Filter, limit: int, cursor: str = ""
    ) -> Page[StoredJob]:
        return inspection.scan(self._store, queue, state, only, limit, cursor)

    def find(self, ids: Sequence[str], *, small: bool = False) -> list[StoredJob]:
        return inspection.find(self._store, ids, small=small)

    def cancel(
        self, queue: str, ids: Sequence[str], states: Collection[State], *, terminate: bool = False
    ) -> list[StoredJob]:
        return inspection.cancel(self._store, queue, ids, states, terminate=terminate)

    def remove(self, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        return inspection.remove(self._store, queue, state, ids)

    def revive(self, queue: str, attempts: Mapping[str, Attempts | None]) -> set[str]:
        return inspection.revive(self._store, queue, attempts)

    def end_delay(self, queue: str, ids: Sequence[str]) -> set[str]:
        return inspection.end_delay(self._store, queue, ids)

    def read_results(self, ids: Sequence[str], queue: str | None = None) -> list[KeptResult]:
        return results.read(self._store, ids, queue)

    def scan_results(self, cursor: str = "") -> Page[KeptResult]:
        return results.scan(self._store, cursor)

    def expire_results(self) -> bool:
        return results.expire(self._store)

    def list_history(
        self, limit: int, before: str = "", *, id: str = "", queue: str | None = None
    ) -> list[BlockEntry]:
        return history.newest(self._store, limit, before, id, queue)

    def read_history(self, blocks: Sequence[BlockEntry]) -> dict[str, bytes]:
        return history.read(self._store, blocks)

    def replace_history(self, queue: str, keys: Sequence[str], block: Block | None) -> bool:
        return writing.replace_history(self._store, queue, keys, block)

    def trim_history(self, before: str, most_bytes: int) -> HistorySize:
        return history.trim(self._store, before, most_bytes)

    def history_size(self) -> HistorySize:
        return history.size(self._store)

    def migrate(self, upgrade: Upgrade | None = None) -> None:
        view = copy(self)
        view._store, view._replicas = Store(self._transport, migrating=True), 0
        view._unlister = Unlister(view._store)
        migrations.migrate(view._store, view, upgrade)

    def migration_script(self) -> str:
        return ""

    def diagnose(self) -> list[Finding]:
        findings: list[Finding] = []
        with self._transport.reaching():
            for pool in self._transport.topology.pools():
                found = server.examine(pool, allow_eviction=self._allow_eviction)
                findings += [finding for finding in found if finding not in findings]
        if all(finding.level != "error" for finding in findings):
            findings += migrations.diagnose(Store(self._transport, migrating=True))
        return findings

    def close(self) -> None:
        self._transport.close()

    def _admit(self, pool: ConnectionPool) -> None:
        for finding in server.examine(pool, allow_eviction=self._allow_eviction):
            if finding.level == "error":
                raise ConfigError(f"Cannot use {self.address}. {finding.text} {finding.fix}")
