"""SQLite, through the standard library."""

import re
import sqlite3
import time
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.json import encode
from sqlalchemy import (
    URL,
    BigInteger,
    ColumnElement,
    Engine,
    Table,
    bindparam,
    create_engine,
    event,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects.sqlite import base, insert

from queuekit_sql.dialects.base import POOL, Dialect, Fault, Firsts, on_conflict
from queuekit_sql.session import Session

_FAULTS = {
    **dict.fromkeys((sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED), Fault.CONFLICT),
    sqlite3.SQLITE_PROTOCOL: Fault.CONFLICT,
    sqlite3.SQLITE_READONLY: Fault.READ_ONLY,
    sqlite3.SQLITE_FULL: Fault.FULL,
    sqlite3.SQLITE_TOOBIG: Fault.REFUSED,
    sqlite3.SQLITE_NOTADB: Fault.FOREIGN,
    sqlite3.SQLITE_IOERR: Fault.LOST,
}


class SQLite(Dialect):
    name = "sqlite"
    compiler = base.SQLiteDialect(paramstyle="named")
    now = bindparam("now", type_=BigInteger)
    # A transaction that reads first fails at once if another has written since.
    begin = "BEGIN IMMEDIATE"

    def engine(self, url: URL, timeout: float) -> Engine:
        options = {"timeout": timeout / 2, "check_same_thread": False}
        engine = create_engine(url, connect_args=options, **POOL)

        @event.listens_for(engine, "connect")
        def connect(connection: sqlite3.Connection, record: Any) -> None:
            # A statement that changes a thousand rows would otherwise write a temporary file.
            connection.execute("PRAGMA temp_store = MEMORY")

        return engine

    def fault(self, error: Exception) -> Fault:
        if re.search("no such table|no such column|has no column", str(error)):
            return Fault.NO_TABLE
        return _FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, Fault.OTHER)

    def read_clock(self, session: Session) -> int:
        return time.time_ns() // 1000

    def version(self, session: Session) -> tuple[str, bool]:
        return f"SQLite {sqlite3.sqlite_version}", False

    def among(self, column: Any, parameter: str) -> ColumnElement[bool]:
        words = func.json_each(bindparam(parameter)).table_valued("value")
        return column.in_(select(words.c.value))  # type: ignore[no-any-return]

    def words(self, words: Iterable[str]) -> object:
        return encode(list(words)).decode()

    def firsts(self) -> Firsts:
        jobs, inner = self.tables.jobs.alias("found"), self.tables.jobs.alias("line")
        hashes = func.json_each(bindparam("hashes")).table_valued("value")
        first = self.first_of_group(inner.c, hashes.c.value.cast(BigInteger)).correlate(hashes)
        addresses: Any = first.with_only_columns(literal_column("line.rowid")).select_from(inner)
        found = hashes.join(jobs, literal_column("found.rowid").in_(addresses))
        columns = self.first_of_group(jobs.c, 0).selected_columns
        return self._by_groups(select(*columns).select_from(found))

    def insert(self, table: Table, overwrite: Sequence[str] = ()) -> Any:
        return on_conflict(insert(table), overwrite)
