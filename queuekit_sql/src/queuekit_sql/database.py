"""Runs work on a connection, retries deadlocks, and says what a driver's error means."""

import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from queuekit.errors import (
    BackendFull,
    ConfigError,
    ConnectionFailed,
    OutcomeUnknown,
    QueueError,
    WriteRefused,
)
from queuekit_sql import forking
from queuekit_sql.dialects import Dialect, Fault
from queuekit_sql.options import BadOption
from queuekit_sql.pool import Checkout, Pool
from queuekit_sql.server_pool import NO_FREE_CONNECTION, ServerPool

T = TypeVar("T")

# libpq gives no code for a failure to connect, so the text has to tell.
_REFUSAL = re.compile(
    r"certificate|SSL (is|was) required|insecure transport|access denied|permission denied"
    r"|authentication|no password|pg_hba|not allowed to connect|does not exist|unknown database",
    re.IGNORECASE,
)


class MissingTables(ConfigError):
    pass


class LoginRefused(ConnectionFailed):
    """The server is up, but the login or TLS has failed, which waiting is unlikely to mend."""


class Database:
    def __init__(
        self, engine: Engine, dialect: Dialect, address: str, timeout: float, *, owned: bool
    ) -> None:
        self.engine = engine
        self.dialect = dialect
        self.address = address
        self._timeout = timeout
        self._owned = owned
        self._pool = Pool(engine, dialect, owned=owned)
        if owned and dialect.name != "sqlite":
            self._pool = ServerPool(engine, dialect, timeout)
        self.driver_error: type[Exception] = engine.dialect.loaded_dbapi.Error
        # SQLite has one writer. A lock hands over at once, where its busy handler would sleep.
        self.lock: AbstractContextManager[Any] = nullcontext()
        if dialect.name == "sqlite":
            self.lock = threading.RLock()
        if owned:
            forking.engines.add(engine)
            if dialect.name == "sqlite":
                forking.sqlite_holders.add(self)

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work(session, *args)` and commit. It may be called again after a rollback."""
        deadline, pause = time.monotonic() + self._timeout / 2, 0.002
        while True:
            with self.lock:
                checkout = self.connect()
                session = checkout.session
                try:
                    result = work(session, *args)
                    session.commit()
                except self.driver_error as error:
                    fault, committing = self.dialect.fault(error), session.committing
                    self._recover(checkout, fault)
                    if fault is not Fault.CONFLICT or time.monotonic() > deadline:
                        raise self.explain(error, fault, committing) from error
                except (WriteRefused, UnicodeEncodeError) as error:  # That statement was not sent.
                    self._recover(checkout, Fault.REFUSED)
                    raise self.explain(error, Fault.REFUSED) from error
                except BaseException:
                    self._pool.discard(checkout)
                    raise
                else:
                    self._pool.give_back(checkout)
                    return result
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.1)

    @contextmanager
    def apart(self) -> Iterator["Database"]:
        """The same database for a caller that holds a connection of its own engine's pool, and may
        have taken the last one."""
        if self._owned:
            yield self
            return
        own = self.engine
        engine = Engine(own.pool.recreate(), own.dialect, own.url)
        try:
            yield Database(engine, self.dialect, self.address, self._timeout, owned=False)
        finally:
            engine.dispose()

    @contextmanager
    def patient(self) -> Iterator["Database"]:
        """The same database with a day for each reply, because an old MySQL server rebuilds a table
        to add a column. The timeouts of the caller's own engine stay as they are."""
        if not self._owned or self.dialect.name != "mysql":
            yield self
            return
        url = self.engine.url.update_query_dict({"read_timeout": "86400"})
        engine = self.dialect.engine(url, self._timeout)
        with closing(
            Database(engine, self.dialect, self.address, self._timeout, owned=True)
        ) as own:
            yield own

    def own_connection(self) -> Any:
        """A connection outside the pool. The caller closes its `dbapi_connection`."""
        return self._pool.detach(self.connect())

    def connect(self) -> Checkout:
        try:
            return self._pool.take()
        except (self.driver_error, SQLAlchemyError, OSError) as error:
            cause = _first_line(getattr(error, "orig", None) or error)
            if "invalid connection option" in cause:
                raise self._wrong_option(cause) from None
            if NO_FREE_CONNECTION.search(str(error)):
                raise ConnectionFailed(
                    f"{self.address} has had no free connection for {self._timeout:g} s: {cause}. "
                    "Raise its max_connections, or put a pooler in front of it."
                ) from error
            if _REFUSAL.search(cause):
                raise LoginRefused(
                    f"Cannot connect to {self.address}: {cause}. Check the login and the TLS "
                    "options in DATABASE_URL, or in Django's settings if that is not set."
                ) from error
            raise ConnectionFailed(
                f"Cannot connect to {self.address}: {cause}. Check that it is "
                "running or that its folder exists, and check DATABASE_URL."
            ) from error
        except TypeError as error:
            raise self._wrong_option(error) from None
        except BadOption as error:  # An option file has changed.
            raise ConfigError(f"The URL of {self.address} {error}") from None

    def _wrong_option(self, cause: object) -> ConfigError:
        return ConfigError(f"The URL of {self.address} has a wrong option: {cause}.")

    def _recover(self, checkout: Checkout, fault: Fault) -> None:
        if fault not in (Fault.LOST, Fault.READ_ONLY):
            with suppress(self.driver_error):
                checkout.session.rollback()
                return self._pool.give_back(checkout)
        return self._pool.discard(checkout)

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
            case Fault.REFUSED:
                return WriteRefused(f"{self.address} refuses the data: {cause}.")
            case Fault.BINARY_LOG:
                return ConfigError(
                    f"{self.address} has binlog_format=STATEMENT, which cannot log queuekit's "
                    "writes. Set binlog_format to MIXED or ROW."
                )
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
        self._pool.close()


def _first_line(error: object) -> str:
    return (str(error).strip() or "no answer in time").splitlines()[0].rstrip(".")
