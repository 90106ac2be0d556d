"""For each database: reading the schema, changing it, and checking the login's rights."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from sqlalchemy import Table
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable

from queuekit_sql.dialects import Dialect, Fault
from queuekit_sql.session import Session
from queuekit_sql.statement import Rows
from queuekit_sql.tables import key_text

Catalog = dict[str, set[str]]
"""For each of queuekit's tables that exists, the names of its columns and indexes."""

_LOCK_SECONDS = 2
"""How long a change waits for a table, since every producer waits behind it meanwhile."""
_DATA_RIGHTS = ("SELECT", "INSERT", "UPDATE", "DELETE")


class Ddl(ABC):
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._tables = dialect.tables.metadata.sorted_tables
        self._names = ", ".join(f"'{table.name}'" for table in self._tables)

    def table(self, name: str) -> Table:
        return getattr(self._dialect.tables, name)  # type: ignore[no-any-return]

    def quoted(self, table: Table) -> str:
        return self._dialect.compiler.identifier_preparer.format_table(table)

    def catalog(self, session: Session) -> Catalog:
        found: Catalog = defaultdict(set)
        for table, name in self._read_catalog(session):
            # A database that ignores the case of names may report them in another one.
            found[key_text(table).lower()].add(key_text(name).lower())
        return {t.name: found[t.name.lower()] for t in self._tables if t.name.lower() in found}

    def create_namespace(self) -> list[str]:
        return []

    def create(self, table: Table, catalog: Catalog) -> list[str]:
        """The statements for what is missing of a table and its indexes."""
        statements = []
        if table.name not in catalog:
            statements = [self._sql(CreateTable(table, if_not_exists=True)), *self._tuning(table)]
        for index in sorted(table.indexes, key=lambda index: str(index.name)):
            if str(index.name).lower() not in catalog.get(table.name, ()):
                has_clause = self._dialect.name != "mysql"
                statements.append(self._sql(CreateIndex(index, if_not_exists=has_clause)))
        return statements

    def add_columns(self, table: Table, names: Sequence[str]) -> list[str]:
        added = ", ".join(f"ADD COLUMN {self._sql(CreateColumn(table.c[name]))}" for name in names)
        return [f"ALTER TABLE {self.quoted(table)} {added}"]

    def execute(self, session: Session, statement: str) -> None:
        session.raw(statement)

    @abstractmethod
    def changing(self, session: Session) -> AbstractContextManager[None]:
        """Prepare the session for one migration, which other processes may be running too."""

    def missing_rights(
        self, session: Session, catalog: Catalog, altered: Sequence[Table]
    ) -> list[str]:
        """What this login lacks to create the missing tables, alter these, and write to all."""
        return []

    @abstractmethod
    def _read_catalog(self, session: Session) -> Rows:
        """Rows of a table's name, and the name of one of its columns or indexes."""

    def _tuning(self, table: Table) -> list[str]:
        return []

    def _sql(self, clause: Any) -> str:
        return str(clause.compile(dialect=self._dialect.compiler)).strip()


class _Postgres(Ddl):
    @property
    def _schema(self) -> str:
        return self._dialect.compiler.identifier_preparer.quote_schema(self._dialect.prefix)

    def create_namespace(self) -> list[str]:
        return [f"CREATE SCHEMA IF NOT EXISTS {self._schema}"]

    @contextmanager
    def changing(self, session: Session) -> Iterator[None]:
        prefix = self._dialect.prefix
        session.begin()
        session.raw(f"SELECT pg_advisory_xact_lock(hashtext('queuekit {prefix}'))")
        session.raw(f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'")
        # Even with IF NOT EXISTS, the statement needs the right to create a schema.
        if not session.raw(f"SELECT 1 FROM pg_namespace WHERE nspname = '{prefix}'"):
            session.raw(*self.create_namespace())
        yield

    def missing_rights(
        self, session: Session, catalog: Catalog, altered: Sequence[Table]
    ) -> list[str]:
        tests = {}
        if len(catalog) < len(self._tables):
            right = f"CREATE on the schema {self._schema}"
            tests[right] = f"has_schema_privilege('{self._dialect.prefix}', 'CREATE')"
        for name in map(self.quoted, altered):
            owner = f"(SELECT relowner FROM pg_class WHERE oid = '{name}'::regclass)"
            tests[f"ownership of {name}"] = f"pg_has_role({owner}, 'USAGE')"
        for name in (self.quoted(table) for table in self._tables if table.name in catalog):
            for right in _DATA_RIGHTS:
                tests[f"{right} on {name}"] = f"has_table_privilege('{name}', '{right}')"
        (passed,) = session.raw(f"SELECT {', '.join(tests.values())}")
        return [right for right, has_it in zip(tests, passed, strict=True) if not has_it]

    def _read_catalog(self, session: Session) -> Rows:
        tables = "pg_namespace s JOIN pg_class t ON t.relnamespace = s.oid"
        ours = f"s.nspname = '{self._dialect.prefix}' AND t.relname IN ({self._names})"
        return session.raw(
            f"SELECT t.relname, attname FROM {tables} JOIN pg_attribute ON attrelid = t.oid "
            f"WHERE {ours} UNION ALL SELECT t.relname, i.relname FROM {tables} "
            f"JOIN pg_index ON indrelid = t.oid JOIN pg_class i ON i.oid = indexrelid WHERE {ours}"
        )

    def _tuning(self, table: Table) -> list[str]:
        """Vacuum by the number of dead rows, however many live ones there are, and never lock a
        table to shrink it. A row of history is large, so fewer of those are worth a vacuum."""
        tables, alter = self._dialect.tables, f"ALTER TABLE {self.quoted(table)}"
        statements = [
            f"{alter} SET (autovacuum_vacuum_scale_factor = 0, "
            f"autovacuum_vacuum_threshold = {500 if table is tables.history else 10000}, "
            "autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)"
        ]
        if table is tables.jobs:
            # A reserve gives each job a second entry here, which would else split every page.
            statements.append(f"ALTER INDEX {self._schema}.jobs_pkey SET (fillfactor = 45)")
        if table is tables.history:  # The core has already compressed it.
            statements.append(f"{alter} ALTER COLUMN data SET STORAGE EXTERNAL")
        return statements


class _MySQL(Ddl):
    def execute(self, session: Session, statement: str) -> None:
        try:
            session.raw(statement)
        except Exception as error:  # Another process may have got there first.
            if self._dialect.fault(error) is not Fault.EXISTS:
                raise

    @contextmanager
    def changing(self, session: Session) -> Iterator[None]:
        ((seconds,),) = session.raw("SELECT @@lock_wait_timeout")
        session.raw(f"SET lock_wait_timeout = {_LOCK_SECONDS}")
        try:
            yield
        finally:
            with suppress(Exception):  # The connection may be lost, which is reported already.
                session.raw(f"SET lock_wait_timeout = {int(seconds)}")

    def missing_rights(
        self, session: Session, catalog: Catalog, altered: Sequence[Table]
    ) -> list[str]:
        """Rights can come from roles and wildcards, so only the server can tell. It checks them
        first, so each is tried with a statement that then fails or matches no row."""
        trials: dict[str, str] = {}
        for table in self._tables:
            name, column = self.quoted(table), next(iter(table.c)).name
            trials |= {
                f"SELECT on {name}": f"SELECT 1 FROM {name} WHERE FALSE",
                f"INSERT on {name}": f"INSERT INTO {name} ({column}) SELECT 1 FROM DUAL LIMIT 0",
                f"UPDATE on {name}": f"UPDATE {name} SET {column} = '' WHERE FALSE",
                f"DELETE on {name}": f"DELETE FROM {name} WHERE FALSE",
            }
            if table.name not in catalog:
                trials[f"CREATE on {name}"] = f"CREATE TABLE {name} (twice INT, twice INT)"
            if table.indexes and self.create(table, catalog):
                trials[f"INDEX on {name}"] = f"CREATE INDEX never ON {name} (no_such_column)"
            if table in altered:
                trials[f"ALTER on {name}"] = f"ALTER TABLE {name} DROP COLUMN no_such_column"
        with self.changing(session):
            return [right for right, trial in trials.items() if self._is_denied(session, trial)]

    def _is_denied(self, session: Session, statement: str) -> bool:
        try:
            session.raw(statement)
        except Exception as error:
            fault = self._dialect.fault(error)
            if fault not in (Fault.DENIED, Fault.NO_TABLE, Fault.EXISTS, Fault.OTHER):
                raise
            return fault is Fault.DENIED
        return False

    def _read_catalog(self, session: Session) -> Rows:
        ours = f"table_schema = DATABASE() AND table_name IN ({self._names})"
        # The columns come last, so a table that is created in between is not seen without them.
        return [
            row
            for name, view in (("index_name", "statistics"), ("column_name", "columns"))
            for row in session.raw(
                f"SELECT table_name, {name} FROM information_schema.{view} WHERE {ours}"
            )
        ]


class _SQLite(Ddl):
    def add_columns(self, table: Table, names: Sequence[str]) -> list[str]:
        add = super().add_columns
        return [statement for name in names for statement in add(table, [name])]

    @contextmanager
    def changing(self, session: Session) -> Iterator[None]:
        # Turn on WAL only in an empty file. One with tables may be the application's.
        if not session.in_transaction and not session.raw("SELECT 1 FROM sqlite_master"):
            session.raw("PRAGMA journal_mode = WAL")
        session.begin()
        yield

    def _read_catalog(self, session: Session) -> Rows:
        ours = f"tbl_name COLLATE NOCASE IN ({self._names})"
        return session.raw(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            f"WHERE t.type = 'table' AND {ours} "
            f"UNION ALL SELECT tbl_name, name FROM sqlite_master WHERE type = 'index' AND {ours}"
        )


def load(dialect: Dialect) -> Ddl:
    kinds = {"postgresql": _Postgres, "mysql": _MySQL, "sqlite": _SQLite}
    return kinds[dialect.name](dialect)  # type: ignore[abstract]
