"""The caller's transaction, behind one interface for SQLAlchemy, Django and psycopg."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from queuekit.errors import Misuse, suggestion
from queuekit.transactions import drivers
from queuekit.transactions.psycopg import plain_cursor

T = TypeVar("T")


class Executed(NamedTuple):
    changed: int
    rows: list[Any]


Execute = Callable[[str], Executed]


class Session(Protocol):
    family: str
    database: object
    """Equal for the sessions of one database, as far as their settings can tell."""

    def execute(self, sql: str) -> Executed: ...

    def autocommits(self) -> bool: ...

    def abort(self) -> None:
        """Make sure that nothing which the transaction has done so far can be committed."""

    def apart(self) -> AbstractContextManager[Execute]:
        """A new connection to the same database, which commits each statement.

        It is not from the application's pool, all of whose connections may be waiting for this.
        """

    def wait(self, work: Callable[[], T]) -> T:
        """Run what may block on something else, without holding up an event loop."""
        return work()


class OfSQLAlchemy(Session):
    def __init__(self, given: Any) -> None:
        from queuekit.transactions.sqlalchemy_adapter import Adapter

        # A transaction object stands for its session or its connection.
        self._owner = given if hasattr(given, "execute") else _owner_of(given)
        is_connection = hasattr(self._owner, "exec_driver_sql")
        self._connection = self._owner if is_connection else self._owner.connection()
        self._adapter = Adapter(self._connection)
        self.family, self.database = self._adapter.family, self._connection.engine.url

    def execute(self, sql: str) -> Executed:
        result = self._connection.exec_driver_sql(sql)
        return Executed(result.rowcount, result.all() if result.returns_rows else [])

    def autocommits(self) -> bool:
        from queuekit.transactions.sqlalchemy_connection import of

        if not self._connection.in_transaction():
            self._connection.begin()
        return of(self._connection).autocommits()

    def abort(self) -> None:
        self._owner.rollback()

    @contextmanager
    def apart(self) -> Iterator[Execute]:
        pool = self._connection.engine.pool.recreate()
        try:
            with closing(pool.connect()) as connection:
                yield lambda sql: _committed(connection, sql)
        finally:
            pool.dispose()

    def wait(self, work: Callable[[], T]) -> T:
        return self._adapter.wait(work)


class OfDjango(Session):
    def __init__(self, given: Any) -> None:
        from django.db import DEFAULT_DB_ALIAS, connections
        from django.db.transaction import Atomic

        given = given.using or DEFAULT_DB_ALIAS if isinstance(given, Atomic) else given
        if isinstance(given, str) and given not in connections:
            raise Misuse(f"{given!r} is not in Django's DATABASES.{suggestion(given, connections)}")
        self._connection = connections[given] if isinstance(given, str) else given
        self.family = drivers.family(self._connection.vendor)
        self.database = self._connection.alias, str(self._connection.settings_dict["NAME"])

    def execute(self, sql: str) -> Executed:
        return _executed(self._connection.cursor(), sql)

    def autocommits(self) -> bool:
        return bool(not self._connection.in_atomic_block and self._connection.get_autocommit())

    def abort(self) -> None:
        if self._connection.in_atomic_block:
            self._connection.set_rollback(True)
        else:
            self._connection.rollback()

    @contextmanager
    def apart(self) -> Iterator[Execute]:
        other = self._connection.copy()
        other.settings_dict["AUTOCOMMIT"] = True
        with closing(other):
            yield lambda sql: _executed(other.cursor(), sql)


class OfPsycopg(Session):
    """An async connection is used from another thread, through its event loop."""

    family = "postgresql"

    def __init__(self, connection: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        self._connection, self._loop = connection, loop
        self._is_psycopg2 = not hasattr(connection, "pgconn")
        info = connection.info
        self.database = info.host, info.port, info.dbname

    def execute(self, sql: str) -> Executed:
        return _executed(plain_cursor(self._connection, self._loop), sql)

    def autocommits(self) -> bool:
        return bool(self._connection.autocommit and not self._connection.info.transaction_status)

    def abort(self) -> None:
        """Inside `transaction()`, psycopg forbids a rollback. A failed statement does as well."""
        with suppress(self._connection.Error):
            self.execute("SELECT CAST('queuekit has stopped a repeated job' AS integer)")

    @contextmanager
    def apart(self) -> Iterator[Execute]:
        info = self._connection.info
        driver = sys.modules["psycopg2" if self._is_psycopg2 else "psycopg"]
        parameters = info.dsn_parameters if self._is_psycopg2 else info.get_parameters()
        with closing(driver.connect(**parameters, password=info.password or None)) as other:
            yield lambda sql: _committed(other, sql)


def _owner_of(transaction: Any) -> Any:
    if owner := getattr(transaction, "session", None) or getattr(transaction, "connection", None):
        return owner
    kind = type(transaction).__name__
    raise Misuse(f"complete_in() takes the transaction's Session or Connection, and not a {kind}.")


def _executed(cursor: Any, sql: str) -> Executed:
    with closing(cursor):
        cursor.execute(sql)
        return Executed(cursor.rowcount, list(cursor.fetchall()) if cursor.description else [])


def _committed(connection: Any, sql: str) -> Executed:
    executed = _executed(connection.cursor(), sql)
    connection.commit()
    return executed
