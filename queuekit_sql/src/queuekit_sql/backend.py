"""Each operation of the backend contract, run on a pooled connection."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from sqlalchemy import Engine
from sqlalchemy.exc import ArgumentError

from queuekit.contracts import (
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
    Watcher,
    Write,
    grouping,
)
from queuekit.contracts.sharing import Address, Lent
from queuekit.errors import ConfigError
from queuekit_sql import dialects, exporting, urls, waking
from queuekit_sql.database import Database
from queuekit_sql.inspecting import Inspecting
from queuekit_sql.leasing import Leasing
from queuekit_sql.notifying import Notifier
from queuekit_sql.options import BadOption
from queuekit_sql.pushing import Pushing
from queuekit_sql.records import PAUSE, Records
from queuekit_sql.schema import Schema
from queuekit_sql.settling import Settling
from queuekit_sql.sharing import Sharing

T = TypeVar("T")


class SqlBackend(Backend):
    def __init__(self, settings: ConnectionSettings) -> None:
        self._database = database = _open(settings)
        self._dialect = dialect = database.dialect
        self._may_skip = settings.text("QUEUE_SKIP_LOCKED", "auto").lower() == "auto"
        if not self._may_skip:
            try:
                self._may_skip = settings.flag("QUEUE_SKIP_LOCKED", True)
            except ConfigError:
                raise settings.invalid("QUEUE_SKIP_LOCKED", "must be auto, true or false") from None
        self._records = Records(dialect)
        self._schema = Schema(database, self._records, settings.flag("QUEUE_AUTO_MIGRATE", True))
        self._pushing = Pushing(dialect)
        self._settling = Settling(dialect, self._pushing)
        self._sharing = Sharing(database, self._schema, self._pushing)
        self._notifier = Notifier(database) if dialect.name == "postgresql" else None
        self.address = database.address

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        return cls(settings)

    def export_settings(self) -> dict[str, str]:
        return {"DATABASE_URL": urls.as_text(exporting.url_of(self._database.engine))}

    @cached_property
    def _skip_locked(self) -> bool:
        return self._may_skip and self._database.run(self._dialect.version)[1]

    @cached_property
    def _leasing(self) -> Leasing:
        return Leasing(self._dialect, self._pushing.group_events, skip_locked=self._skip_locked)

    @cached_property
    def _inspecting(self) -> Inspecting:
        return Inspecting(self._dialect, self._pushing)

    def _run(self, work: Callable[..., T], *args: Any) -> T:
        self._schema.require()
        return self._database.run(work, *args)

    def wake(self, queues: Iterable[str]) -> None:
        if self._notifier:
            self._notifier.notify(queues)

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        duplicates = self._run(self._pushing.push, jobs)
        self.wake({job.queue for job in jobs})
        return duplicates

    def shares(self, connection: Lent) -> bool:
        return self._sharing.shares(connection)

    def is_at(self, address: Address) -> bool:
        return self._sharing.is_at(address)

    def push_on(self, connection: Lent, batches: Iterable[Sequence[Envelope]]) -> None:
        self._sharing.push(connection, batches)

    def reserve(self, queue: str, limit: int, token: str, seconds: float) -> Reservation:
        return self._run(self._leasing.reserve, queue, limit, token, seconds)

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        return self._run(self._settling.renew, jobs, seconds)

    def settle(self, done: Sequence[Reserved], outcomes: Sequence[Outcome] = ()) -> set[str]:
        stale = self._run(self._settling.settle, done, outcomes)
        freed = [job for job in done if job.group and grouping.has_limits(job.group)]
        freed += [o.job for o in outcomes if o.action in ("release", "replace") or o.job.group]
        self.wake(job.queue for job in freed)
        return stale

    def reclaim(self, queue: str, prefix: str, *, crashed: bool) -> int:
        total, count = 0, BATCH_JOBS
        while count == BATCH_JOBS:
            count = self._run(self._leasing.reclaim, queue, prefix, crashed)
            total += count
        self.wake([queue] if total else [])
        return total

    def pause(self, queue: str, seconds: float | None) -> None:
        self.write_record(PAUSE, queue, b"", seconds)
        self.wake([queue])

    def survey(self) -> Survey:
        return self._run(self._records.survey)

    def watch(self) -> Watcher:
        self._schema.require()
        if self._dialect.name == "sqlite":
            return waking.ChangeCounter(self._database)
        return waking.Listener(self._database) if self._listens() else waking.Poller(self.survey)

    def _listens(self) -> bool:
        return self._database.run(self._dialect.listens)

    def write_records(self, writes: Sequence[Write]) -> bool:
        written = self._run(self._records.write, writes)
        self.wake("" for write in writes if written and write.kind == "signal")
        return written

    def read_records(self, kind: str, keys: Sequence[str] | None = None) -> dict[str, Record]:
        return self._run(self._records.read, kind, keys)

    def counts(self) -> dict[str, Counts]:
        return self._run(self._inspecting.counts)

    def browse(self, queue: str, state: State, offset: int, limit: int) -> list[StoredJob]:
        return self._run(self._inspecting.browse, queue, state, offset, limit)

    def find(self, ids: Sequence[str]) -> list[StoredJob]:
        return self._run(self._inspecting.find, ids)

    def remove(self, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        removed = self._run(self._inspecting.remove, queue, state, ids)
        self.wake([queue] if removed else [])  # one of them may have held up its group
        return removed

    def revive(self, queue: str, ids: Sequence[str]) -> set[str]:
        revived = self._run(self._inspecting.revive, queue, ids)
        self.wake([queue] if revived else [])
        return revived

    def migrate(self) -> None:
        self._schema.migrate()

    def migration_script(self) -> str:
        return self._schema.script()

    def diagnose(self) -> list[Finding]:
        name, _ = self._database.run(self._dialect.version)
        if self._dialect.name == "sqlite":
            locks, wake = "One writer at a time", "Polling SQLite's change counter"
        else:
            locks = "FOR UPDATE SKIP LOCKED" if self._skip_locked else "Plain FOR UPDATE"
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
        self._database.close()


def _open(settings: ConnectionSettings) -> Database:
    timeout = settings.number("DATABASE_TIMEOUT", 10, 0.1)
    engine = settings.clients.get("engine")
    if engine is None:
        url = urls.read(settings)
    elif not isinstance(engine, Engine):
        raise ConfigError(f"configure(engine=...) takes an Engine, not {type(engine).__name__}.")
    elif problem := urls.unfit(engine.url):
        raise ConfigError(f"The URL of the engine given to configure() {problem}.")
    else:
        url = urls.with_own_driver(engine.url, Path.cwd())
    dialect = dialects.load(urls.family(url), settings.prefix)
    if engine is not None:
        return Database(engine, dialect, urls.describe(url), timeout, owned=False)
    urls.require_driver(url)
    try:
        engine = dialect.engine(url, timeout)
    except (ArgumentError, ValueError) as error:
        rule = f"has an option with a wrong value: {str(error).rstrip('.')}"
        raise urls.refusal(settings, BadOption(rule)) from None
    return Database(engine, dialect, urls.describe(urls.completed(url)), timeout, owned=True)
