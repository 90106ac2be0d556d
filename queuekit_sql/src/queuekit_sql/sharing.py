"""Works on one of the application's connections, inside its transaction."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from queuekit.contracts import Envelope
from queuekit.contracts.sharing import Address, AppConnection
from queuekit.errors import ConfigError, WriteRefused
from queuekit_sql.database import Database, LoginRefused
from queuekit_sql.dialects import Dialect, Fault
from queuekit_sql.pushing import Pushing
from queuekit_sql.schema import Schema
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Statement
from queuekit_sql.urls import DEFAULT_PORTS

# The database's name comes first. A restored copy has another name or another server run.
_IDENTITY = {
    "postgresql": "SELECT CAST(current_database() AS text), "
    "CAST(extract(epoch FROM pg_postmaster_start_time()) AS text)",
    # The end of a UUID is the machine's MAC address, or is drawn when the server starts.
    "mysql": "SELECT DATABASE(), @@hostname, @@port, @@datadir, @@server_id, RIGHT(UUID(), 12) "
    "/*!50700 , @@server_uuid */",
}
_THIS_HOST = ("", "localhost", "127.0.0.1", "::1")
_NAMED = re.compile(r"%%|%\((\w+)\)s")


@lru_cache(maxsize=512)
def _by_position(sql: str, paramstyle: str) -> tuple[str, list[str]]:
    names: list[str] = []
    percent = paramstyle in ("format", "pyformat")

    def placeholder(match: re.Match[str]) -> str:
        if not match[1]:
            return "%%" if percent else "%"
        names.append(match[1])
        return "%s" if percent else "?" if paramstyle == "qmark" else f"${len(names)}"

    return _NAMED.sub(placeholder, sql), names


def _as_text(value: object) -> object:
    """Beside PyMySQL 1.2, aiomysql cannot send bytes. Such text reaches the wire as those bytes."""
    return value.decode("ascii", "surrogateescape") if isinstance(value, bytes) else value


class JoinedSession(Session):
    """Never begins or ends a transaction, and writes parameters as the driver wants them."""

    def __init__(self, connection: AppConnection, dialect: Dialect) -> None:
        super().__init__(connection, dialect.begin)
        self._dialect = dialect
        self.in_transaction = True

    def _adapt(self, statement: Statement, rows: Sequence[Params]) -> tuple[str, Sequence[Any]]:
        if self._dialect.name == "sqlite":
            return statement.sql, rows
        sql, names = _by_position(statement.sql, self.connection.paramstyle)
        if self.connection.driver == "aiomysql":
            return sql, [tuple([_as_text(row[name]) for name in names]) for row in rows]
        return sql, [tuple([row[name] for name in names]) for row in rows]

    def count(self, statement: Statement, params: Params) -> int:
        sql, (values,) = self._adapt(statement, [statement.complete(params)])
        self._cursor.execute(sql, values)
        return self._cursor.rowcount  # type: ignore[no-any-return]

    def many(self, statement: Statement, params: Sequence[Params]) -> None:
        self._cursor.executemany(*self._adapt(statement, params))

    def close(self) -> None:
        self._cursor.close()


class Sharing:
    def __init__(self, database: Database, schema: Schema, pushing: Pushing) -> None:
        self._database = database
        self._dialect = database.dialect
        self._schema = schema
        self._pushing = pushing

    def shares(self, connection: AppConnection) -> bool:
        if connection.family != self._dialect.name:
            return False
        with closing(JoinedSession(connection, self._dialect)) as session:
            if connection.family == "sqlite":
                return self._is_file(session.raw("PRAGMA database_list")[0][2])
            # The backend's own connection is asked first. If the server restarts in between, the
            # application's connection then breaks, and so no wrong answer is remembered.
            try:
                own = connection.wait(self._own_identity)
            except LoginRefused as error:
                # In an outage, jobs can wait in an outbox or a failover. Here they would wait in
                # vain, so a transaction that seems to be on this database must fail.
                if self._database.engine.url.database in (None, self._identity(session)[0]):
                    raise ConfigError(str(error)) from error
                raise
            return own == self._identity(session)

    def is_at(self, address: Address) -> bool:
        if address.family != self._dialect.name:
            return False
        if address.family == "sqlite":
            return self._is_file(address.name)

        def place(host: str | None, port: int | None) -> tuple[str, int]:
            host = (host or "").lower()
            return "" if host in _THIS_HOST else host, port or DEFAULT_PORTS[address.family]

        url = self._database.engine.url
        # A socket or a list of hosts is in the URL's query, and in Django's HOST.
        hosts = url.host, url.query.get("host") or url.query.get("unix_socket") or url.host
        port = int(text) if (text := str(url.query.get("port"))).isdecimal() else url.port
        places = [place(str(host or ""), port) for host in hosts]
        return place(address.host, address.port) in places and address.name == (url.database or "")

    def push(self, connection: AppConnection, batches: Iterable[Sequence[Envelope]]) -> None:
        if not self._schema.checked and self._dialect.name != "sqlite":
            connection.wait(self._require_schema)
        with closing(JoinedSession(connection, self._dialect)) as session:
            try:
                self._push(session, iter(batches))
            except Exception as error:
                unsendable = isinstance(error, WriteRefused | UnicodeEncodeError)
                fault = Fault.REFUSED if unsendable else self._dialect.fault(error)
                if fault in (Fault.NO_TABLE, Fault.DENIED, Fault.REFUSED, Fault.BINARY_LOG):
                    raise self._database.explain(error, fault) from error
                raise

    def _push(self, session: JoinedSession, batches: Any) -> None:
        if not self._schema.checked:
            first = next(batches, ())
            self._schema.require_within(session, lambda: self._pushing.push(session, first))
        for batch in batches:
            self._pushing.push(session, batch)

    def _require_schema(self) -> None:
        with self._database.apart() as database:
            self._schema.require_on(database)

    def _own_identity(self) -> list[str]:
        with self._database.apart() as database:
            return database.run(self._identity)

    def _identity(self, session: Session) -> list[str]:
        (row,) = session.raw(_IDENTITY[self._dialect.name])
        return [value.decode() if isinstance(value, bytes) else str(value) for value in row]

    def _is_file(self, path: str) -> bool:
        own, other = map(_plain_path, (self._database.engine.url.database or "", path))
        try:
            return os.path.samefile(own, other)
        except OSError:
            return False


def _plain_path(name: str) -> str:
    return unquote(name[5:].partition("?")[0]) if name.startswith("file:") else name
