"""Lends connections, retries deadlocks, and says what a driver's error means for the caller."""

import random
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import MappingProxyType
from typing import Any, TypeVar

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from queuekit.errors import BackendFull, ConfigError, ConnectionFailed, OutcomeUnknown, QueueError
from queuekit_sql import forking
from queuekit_sql.dialects import Dialect, Fault
from queuekit_sql.statement import Params, Rows, Statement

T = TypeVar("T")


class MissingTables(ConfigError):
    pass


class Session:
    """A connection in autocommit mode, until `begin`."""

    def __init__(self, connection: Any, dialect: Dialect) -> None:
        self.connection = connection
        self.in_transaction = False
        self.committing = False
        """Whether a failure now leaves it unknown if the last statement took effect."""
        self._cursor = connection.cursor()
        self._dialect = dialect

    def raw(self, sql: str) -> Rows:
        self._cursor.execute(sql)
        return self._cursor.fetchall() if self._cursor.description else []

    def rows(self, statement: Statement, params: Params = MappingProxyType({})) -> Rows:
        self.count(statement, params)
        return self._cursor.fetchall()  # type: ignore[no-any-return]

    def mapping(self, statement: Statement, params: Params) -> dict[Any, Any]:
        return dict(self.rows(statement, params))  # type: ignore[arg-type]

    def count(self, statement: Statement, params: Params) -> int:
        self.committing = statement.writes and not self.in_transaction
        if statement.prepared and getattr(self.connection, "prepares", False):
            self._cursor.execute(statement.sql, statement.complete(params), prepare=True)
        else:
            self._cursor.execute(statement.sql, statement.complete(params))
        self.committing = False
        return self._cursor.rowcount  # type: ignore[no-any-return]

    def many(self, statement: Statement, params: Sequence[Params]) -> None:
        self.begin()
        self._cursor.executemany(statement.sql, params)

    def begin(self) -> None:
        if not self.in_transaction:
            self._cursor.execute(self._dialect.begin)
            self.in_transaction = True

    def commit(self) -> None:
        if self.in_transaction:
            self.committing = True
            self._cursor.execute("COMMIT")
            self.in_transaction = self.committing = False

    def rollback(self) -> None:
        if self.in_transaction:
            self._cursor.execute("ROLLBACK")
            self.in_transaction = False


class Database:
    def __init__(
        self, engine: Engine, dialect: Dialect, address: str, timeout: float, *, owned: bool
    ) -> None:
        self.engine = engine
        self.dialect = dialect
        self.address = address
        self._timeout = timeout
        self._owned = owned
        self._trusted_since = 0.0
        self.driver_error: type[Exception] = engine.dialect.loaded_dbapi.Error
        # SQLite has one writer. A lock hands over at once, where its busy handler would sleep.
        self.turn: AbstractContextManager[Any] = nullcontext()
        if dialect.name == "sqlite":
            self.turn = threading.RLock()
        if owned:
            forking.engines.add(engine)
            if dialect.name == "sqlite":
                forking.sqlite_holders.add(self)

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work(session, *args)` and commit. It may be called again after a rollback."""
        deadline, pause = time.monotonic() + self._timeout / 2, 0.002
        while True:
            with self.turn:
                pooled = self.connect()
                session = Session(pooled.dbapi_connection, self.dialect)
                try:
                    result = work(session, *args)
                    session.commit()
                    return result
                except self.driver_error as error:
                    fault = self.dialect.fault(error)
                    self._abandon(
                        pooled, session, usable=fault not in (Fault.LOST, Fault.READ_ONLY)
                    )
                    if fault is not Fault.CONFLICT or time.monotonic() > deadline:
                        raise self.explain(error, fault, session.committing) from error
                except BaseException:
                    self._abandon(pooled, session, usable=False)
                    raise
                finally:
                    pooled.close()
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.1)

    @contextmanager
    def apart(self) -> Iterator["Database"]:
        """For a caller that holds a connection of its own pool, which may have no other left."""
        if self._owned:
            yield self
            return
        own = self.engine
        engine = Engine(own.pool.recreate(), own.dialect, own.url)
        try:
            yield Database(engine, self.dialect, self.address, self._timeout, owned=False)
        finally:
            engine.dispose()

    def connect(self) -> Any:
        """A pooled connection that the server has not closed while it was idle."""
        try:
            while True:
                pooled: Any = self.engine.raw_connection()
                if not self._owned:
                    self._borrow(pooled)
                now, info = time.monotonic(), pooled.info
                used, info["queuekit_used"] = info.get("queuekit_used"), now
                since = max(self._trusted_since, now - self.dialect.longest_idle)
                if used is None or (used >= since and not self._gone(pooled)):
                    return pooled
                pooled.invalidate()
        except (self.driver_error, SQLAlchemyError, OSError) as error:
            cause = _first_line(getattr(error, "orig", None) or error)
            if "invalid connection option" in cause:
                raise self._wrong_option(cause) from None
            raise ConnectionFailed(
                f"Cannot connect to {self.address}: {cause}. Check that it is "
                "running or that its folder exists, and check DATABASE_URL."
            ) from error
        except TypeError as error:
            raise self._wrong_option(error) from None

    def _wrong_option(self, cause: object) -> ConfigError:
        return ConfigError(f"The URL of {self.address} has a wrong option: {cause}.")

    def _borrow(self, pooled: Any) -> None:
        """Put a connection of the caller's engine in autocommit mode, until it is returned."""
        dialect: Any = self.engine.dialect
        dialect.set_isolation_level(pooled.dbapi_connection, "AUTOCOMMIT")
        pooled._connection_record.finalize_callback.append(dialect.reset_isolation_level)

    def _gone(self, pooled: Any) -> bool:
        socket = self.dialect.socket(pooled.dbapi_connection)
        if socket is None:
            return False
        poll = select.poll()
        poll.register(socket, select.POLLIN)
        return bool(poll.poll(0))

    def _abandon(self, pooled: Any, session: Session, *, usable: bool) -> None:
        if usable:
            with suppress(self.driver_error):
                session.rollback()
                return
        pooled.invalidate()
        self._trusted_since = time.monotonic()  # the idle connections lead to the same server

    def explain(self, error: Exception, fault: Fault, committing: bool = False) -> QueueError:
        cause = _first_line(error)
        match fault:
            case Fault.LOST if committing:
                return OutcomeUnknown(f"No reply from {self.address}: {cause}.")
            case Fault.LOST:
                return ConnectionFailed(f"Lost the connection to {self.address}: {cause}.")
            case Fault.CONFLICT:
                return ConnectionFailed(
                    f"{self.address} stays locked: {cause}. Look for a long transaction."
                )
            case Fault.READ_ONLY:
                return ConnectionFailed(f"{self.address} is read-only: {cause}.")
            case Fault.FULL:
                return BackendFull(f"{self.address} is full: {cause}. Free some space.")
            case Fault.NO_TABLE:
                return MissingTables(
                    f"queuekit's tables are missing from {self.address}. Run `queuekit migrate`."
                )
            case Fault.FOREIGN:
                return ConfigError(f"Cannot use {self.address}: {cause}. Check DATABASE_URL.")
            case Fault.DENIED:
                return ConfigError(
                    f"{self.address} denies access: {cause}. Have an administrator apply the "
                    "output of `queuekit migrate --sql`, and grant SELECT, INSERT, UPDATE and "
                    "DELETE on those tables."
                )
        return QueueError(f"{self.address} answered with an error: {cause}.")

    def close(self) -> None:
        if self._owned:
            self.engine.dispose()


def _first_line(error: object) -> str:
    return (str(error).strip() or "no answer in time").splitlines()[0].rstrip(".")
