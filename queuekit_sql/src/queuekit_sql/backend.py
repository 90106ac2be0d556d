"""Each operation of the backend contract, run on a pooled connection."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from queuekit.contracts import (
    BATCH_JOBS,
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
    Watcher,
    Write,
)
from queuekit.contracts.sharing import Address, AppConnection
from queuekit.errors import ConfigError
from queuekit_sql import exporting, urls, waking
from queuekit_sql.notifying import Notifier
from queuekit_sql.opening import open_database
from queuekit_sql.parts import Parts
from queuekit_sql.pushing import Pushing
from queuekit_sql.records import PAUSE, Records
from queuekit_sql.schema import Schema
from queuekit_sql.sharing import Sharing
from queuekit_sql.states import can_start
from queuekit_sql.vacuuming import Vacuuming

T = TypeVar("T")


class SqlBackend(Backend):
    def __init__(self, settings: ConnectionSettings) -> None:
        self._database = database = open_database(settings)
        self._dialect = dialect = database.dialect
        may_skip = settings.text("QUEUE_SKIP_LOCKED", "auto").lower() == "auto"
        if not may_skip:
            try:
                may_skip = settings.flag("QUEUE_SKIP_LOCKED", True)
            except ConfigError:
                raise settings.invalid("QUEUE_SKIP_LOCKED", "must be auto, true or false") from None
        self._records = Records(dialect)
        self._schema = Schema(database, self._records, settings.flag("QUEUE_AUTO_MIGRATE", True))
        self._pushing = Pushing(dialect)
        self._require_schema = self._schema.require
        self._parts = Parts(database, self._pushing, may_skip_locked=may_skip)
        self._sharing = Sharing(database, self._schema, self._pushing)
        self._notifier = Notifier(database) if dialect.name == "postgresql" else None
        self._vacuuming = Vacuuming(database) if dialect.name == "postgresql" else None
        self.address = database.address

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        return cls(settings)

    def export_settings(self) -> dict[str, str]:
        return {"DATABASE_URL": urls.as_text(exporting.url_of(self._database.engine))}

    def _run(self, work: Callable[..., T], *args: Any) -> T:
        self._require_schema()
        return self._database.run(work, *args)

    def wake(self, queues: Iterable[str]) -> None:
        if self._notifier:
            self._notifier.notify(queues)

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        duplicates = self._run(self._pushing.push, jobs)
        self.wake({job.queue for job in jobs if can_start(job)})
        return duplicates

    def shares(self, connection: AppConnection) -> bool:
        return self._sharing.shares(connection)

    def is_at(self, address: Address) -> bool:
        return self._sharing.is_at(address)

    def push_on(self, connection: AppConnection, batches: Iterable[Sequence[Envelope]]) -> None:
        self._sharing.push(connection, batches)

    def reaches(self, queue: str, other: str) -> bool:
        return True

    def reserve(
        self, queue: str, limit: int, token: str, seconds: float, margin: float = 0
    ) -> Reservation:
        self._parts.surveying.note_reserve(queue)
        return self._run(self._parts.leasing.reserve, queue, limit, token, seconds, margin)

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        return self._run(self._parts.leases.renew, jobs, seconds)

    def settle(self, settlement: Settlement) -> Conflicts:
        conflicts, changed_queues = self._run(self._parts.settling.settle, settlement)
        if any(
            each.action in ("release", "replace") and each.delay is None
            for each in settlement.outcomes
        ):
            self._parts.leasing.put_back(settlement.queue)
        self.wake(changed_queues)
        if self._vacuuming:
            self._vacuuming.note_ended(len(settlement.done) + len(settlement.outcomes))
        return conflicts

    def signal(self, signals: Sequence[Signal]) -> Signalled:
        answer, changed_queues = self._run(self._parts.settling.signal, signals)
        self.wake(changed_queues)
        return answer

    def read_signals(self, queue: str, ids: Sequence[str], cursor: str = "") -> Page[Signal]:
        return self._run(self._parts.statements.signals.read, queue, ids, cursor)

    def reclaim(self, queue: str, prefix: str, *, crashed: bool) -> int:
        total, count = 0, BATCH_JOBS
        while count == BATCH_JOBS:
            count = self._run(self._parts.leasing.reclaim, queue, prefix, crashed)
            total += count
        self._parts.leasing.put_back(queue)
        self.wake([queue] if total else [])
        return total

    def pause(self, queue: str, seconds: float | None) -> None:
        self.write_record(PAUSE, queue, b"", seconds)
        self.wake([queue])

    def survey(self) -> Survey:
        return self._run(self._parts.surveying.survey)

    def watch(self) -> Watcher:
        self._require_schema()
        if self._dialect.name == "sqlite":
            return waking.ChangeCounter(self._database)
        return waking.Listener(self._database) if self._listens() else waking.Poller(self.survey)

    def _listens(self) -> bool:
        return self._database.run(self._dialect.listens)

    def write_records(self, writes: Sequence[Write]) -> bool:
        written = self._run(self._records.write, writes)
        self.wake("" for write in writes if written and write.kind == COMMAND)
        return written

    def read_records(self, kind: str, keys: Sequence[str] | None = None) -> dict[str, Record]:
        return self._run(self._records.read, kind, keys)

    def scan_records(self, kind: str, cursor: str = "") -> Page[tuple[str, Record]]:
        return self._run(self._records.scan, kind, cursor)

    def counts(self) -> dict[str, Counts]:
        return self._run(self._parts.inspecting.counts)

    def browse(self, queue: str, state: State, offset: int, limit: int) -> list[StoredJob]:
        return self._run(self._parts.listing.browse, queue, state, offset, limit)

    def scan(
        self, queue: str, state: State, only: Filter, limit: int, cursor: str = ""
    ) -> Page[StoredJob]:
        return self._run(self._parts.listing.scan, queue, state, only, limit, cursor)

    def find(self, ids: Sequence[str], *, small: bool = False) -> list[StoredJob]:
        return self._run(self._parts.inspecting.find, ids, small)

    def cancel(
        self, queue: str, ids: Sequence[str], states: Collection[State], *, terminate: bool = False
    ) -> list[StoredJob]:
        jobs, has_lease = self._run(self._parts.clearing.cancel, queue, ids, states, terminate)
        self.wake([""] if has_lease else [])
        return jobs

    def remove(self, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        removed = self._run(self._parts.clearing.remove, queue, state, ids)
        self.wake([queue] if removed else [])  # One of them may have held up its group.
        return removed

    def revive(self, queue: str, attempts: Mapping[str, Attempts | None]) -> set[str]:
        revived = self._run(self._parts.clearing.revive, queue, attempts)
        self.wake([queue] if revived else [])
        return revived

    def end_delay(self, queue: str, ids: Sequence[str]) -> set[str]:
        ready = self._run(self._parts.clearing.end_delay, queue, ids)
        self.wake([queue] if ready else [])
        return ready

    def read_results(self, ids: Sequence[str], queue: str | None = None) -> list[KeptResult]:
        return self._run(self._parts.results.read, ids, queue)

    def scan_results(self, cursor: str = "") -> Page[KeptResult]:
        return self._run(self._parts.results.scan, cursor)

    def expire_results(self) -> bool:
        return self._run(self._parts.results.expire)

    def list_history(
        self, limit: int, before: str = "", *, id: str = "", queue: str | None = None
    ) -> list[BlockEntry]:
        return self._run(self._parts.history.newest, limit, before, id, queue)

    def read_history(self, blocks: Sequence[BlockEntry]) -> dict[str, bytes]:
        return self._run(self._parts.history.read, blocks)

    def replace_history(self, queue: str, keys: Sequence[str], block: Block | None) -> bool:
        return self._run(self._parts.history.replace, queue, keys, block)

    def trim_history(self, before: str, most_bytes: int) -> HistorySize:
        left = None
        while left is None:
            left = self._run(self._parts.history.trim, before, most_bytes)
        return left

    def history_size(self) -> HistorySize:
        return self._run(self._parts.history.size)

    def migrate(self, upgrade: Upgrade | None = None) -> None:
        unchecked = copy.copy(self)
        unchecked._require_schema = lambda: None
        self._schema.migrate(upgrade, unchecked)

    def migration_script(self) -> str:
        return self._schema.script()

    def diagnose(self) -> list[Finding]:
        name, _ = self._database.run(self._dialect.version)
        if self._dialect.name == "sqlite":
            locks, wake = "One writer at a time", "Polling SQLite's change counter"
        else:
            locks = "FOR UPDATE SKIP LOCKED" if self._parts.skips_locked else "Plain FOR UPDATE"
            wake = "LISTEN and NOTIFY" if self._listens() else "A poll, eight times a second"
        return [
            Finding("version", "ok", name),
            Finding("locks", "ok", locks),
            Finding("wake-up", "ok", wake),
            self._schema.diagnose(),
            *self._database.run(self._dialect.diagnose),
        ]

    def close(self) -> None:
        if self._notifier:
            self._notifier.flush()
        if self._vacuuming:
            self._vacuuming.wait()
        self._database.close()
