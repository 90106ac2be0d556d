"""Checks a store's format, creates an empty store, and migrates an older one."""

from collections.abc import Callable
from functools import cached_property

from queuekit.contracts import FORMAT, Backend, Finding, Upgrade, Write
from queuekit.errors import ConfigError, ConnectionFailed, OutcomeUnknown
from queuekit_sql.database import Database, MissingTables
from queuekit_sql.dialects import Fault
from queuekit_sql.records import Records
from queuekit_sql.schema import ddl
from queuekit_sql.schema.migrations import MIGRATIONS, Migration
from queuekit_sql.session import Session
from queuekit_sql.tables import FOR_EVER

_KIND = "@format"
_STAMPS = {"version": 1, "current": FORMAT}
"""The records that state the format. Producers of format 1 refuse a store whose `version` is
greater, so that stays 1 for as long as they can push to it."""


class Schema:
    def __init__(self, database: Database, records: Records, automatic: bool) -> None:
        self._database = database
        self._records = records
        self._automatic = automatic
        self.checked = False

    @cached_property
    def _ddl(self) -> ddl.Ddl:
        return ddl.load(self._database.dialect)

    def require(self) -> None:
        """It checks once, so tables that vanish later are an error and are not made again."""
        if self.checked:
            return
        format, is_complete = self._database.run(self._look)
        if format < FORMAT:
            raise self._too_old(format)
        if not is_complete and not self._automatic:
            raise MissingTables(
                f"queuekit's tables are missing from {self._database.address}, and "
                "QUEUE_AUTO_MIGRATE is false. Run `queuekit migrate`."
            )
        if not is_complete:
            self._create()
        self.checked = True

    def require_on(self, database: Database) -> None:
        Schema(database, self._records, self._automatic).require()
        self.checked = True

    def require_within(self, session: Session, write: Callable[[], object]) -> None:
        """`require` and then `write`, on SQLite and inside the application's transaction.

        The write is tried first, because a transaction that starts with a read fails at once if
        another has written since.
        """
        missing = None
        try:
            write()
        except Exception as error:
            self._unless_missing(error)
            missing = error
        format, self.checked = self._look(session)
        if format < FORMAT:
            raise self._too_old(format)
        # Tables made here do not count as checked, since the transaction may yet roll back.
        if self._automatic and not self.checked:
            for migration in MIGRATIONS:
                migration.apply(self._ddl, session)
            self._stamp(session)
        if missing:
            write()

    def migrate(self, upgrade: Upgrade | None, store: Backend) -> None:
        """`store` is this same store, through a backend that does not check the format."""
        format, _ = self._database.run(self._look)
        if format == FORMAT:
            self._create()
            if upgrade:
                upgrade.convert(store)
            return
        if upgrade is None:
            raise self._too_old(format)
        upgrade.check(store, format)
        self._database.run(self._require_rights)
        with self._database.patient() as database:
            self._change(database, [self._step(migration) for migration in MIGRATIONS])
        upgrade.convert(store)
        self._change(self._database, [self._stamp])

    def script(self) -> str:
        records = self._ddl.quoted(self._database.dialect.tables.records)
        value = "CAST('{}' AS BLOB)" if self._database.dialect.name == "sqlite" else "'{}'"
        stamps = ", ".join(
            f"('{_KIND}', '{name}', 0, {FOR_EVER}, {value.format(number)})"
            for name, number in _STAMPS.items()
        )
        statements = [
            *self._ddl.create_namespace(),
            *(statement for each in MIGRATIONS for statement in each.statements(self._ddl, {})),
            f"INSERT INTO {records} VALUES {stamps}",
        ]
        return "".join(f"{statement};\n\n" for statement in statements).rstrip()

    def diagnose(self) -> Finding:
        format, is_complete = self._database.run(self._look)
        if format < FORMAT:
            text = f"The tables are in format {format}, and this release needs format {FORMAT}."
            return Finding("format", "error", text, "Stop the old workers. Run `queuekit migrate`.")
        if is_complete:
            return Finding("schema", "ok", f"Format {FORMAT}")
        if self._automatic:
            fix = "They are made on first use, or by `queuekit migrate`."
            return Finding("schema", "warning", "The tables do not exist yet.", fix)
        return Finding("schema", "error", "The tables do not exist.", "Run `queuekit migrate`.")

    def _look(self, session: Session) -> tuple[int, bool]:
        """The store's format, and whether it has all of that. An empty one counts as the latest."""
        try:
            stamps = self._records.read(session, _KIND)
        except Exception as error:
            self._unless_missing(error)
            stamps = {}
        format = max((int(stamps[name].value) for name in _STAMPS if name in stamps), default=0)
        if format > FORMAT:
            raise ConfigError(
                f"{self._database.address} holds jobs in format {format}, and this release of "
                f"queuekit reads format {FORMAT}. Upgrade queuekit and queuekit-sql."
            )
        if not format:  # The stamps are written last, so the tables may be there without them.
            jobs = self._ddl.catalog(session).get(self._database.dialect.tables.jobs.name)
            return 1 if jobs and "cancelled" not in jobs else FORMAT, False
        return format, format == FORMAT and self._has_all_tables(session)

    def _has_all_tables(self, session: Session) -> bool:
        tables = self._database.dialect.tables.metadata.sorted_tables
        names = ", ".join(map(self._ddl.quoted, tables))
        added = ", ".join(column for migration in MIGRATIONS for column in migration.columns)
        try:
            session.raw(f"SELECT {added} FROM {names} LIMIT 0")
        except Exception as error:
            self._unless_missing(error)
            return False
        return True

    def _unless_missing(self, error: Exception) -> None:
        if self._database.dialect.fault(error) is not Fault.NO_TABLE:
            raise error

    def _too_old(self, format: int) -> ConfigError:
        return ConfigError(
            f"{self._database.address} holds jobs in format {format}, and this release of queuekit "
            f"needs format {FORMAT}. Stop the old workers, and run `queuekit migrate`."
        )

    def _require_rights(self, session: Session) -> None:
        catalog = self._ddl.catalog(session)
        altered = [each.altered(self._ddl, catalog) for each in MIGRATIONS]
        if missing := self._ddl.missing_rights(
            session, catalog, [t for t in altered if t is not None]
        ):
            raise ConfigError(
                f"This login cannot migrate {self._database.address}, because it lacks "
                f"{', '.join(missing)}. Nothing has been changed. Grant that, or run "
                "`queuekit migrate` with an administrator's DATABASE_URL."
            )

    def _create(self) -> None:
        self._change(self._database, [*map(self._step, MIGRATIONS), self._stamp])

    def _change(self, database: Database, steps: list[Callable[[Session], None]]) -> None:
        """Run each step in a transaction of its own, so that it holds few locks at a time."""
        try:
            for step in steps:
                database.run(step)
        except OutcomeUnknown as error:  # No job is affected either way, and it can be run again.
            raise ConnectionFailed(str(error)) from error

    def _step(self, migration: Migration) -> Callable[[Session], None]:
        return lambda session: migration.apply(self._ddl, session)

    def _stamp(self, session: Session) -> None:
        session.begin()
        stamps = [Write(_KIND, name, b"%d" % number, None) for name, number in _STAMPS.items()]
        self._records.write(session, stamps)
