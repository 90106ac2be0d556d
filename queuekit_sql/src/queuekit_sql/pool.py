"""Checks connections out of an engine's pool, in autocommit mode, and skips closed ones."""

import time
from typing import Any

from sqlalchemy import Engine

from queuekit.contracts.system import readiness
from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session


class Checkout:
    def __init__(self, pooled: Any, dialect: Dialect) -> None:
        self.pooled = pooled
        self.session = Session(pooled.dbapi_connection, dialect.begin)
        self.info: dict[str, Any] = pooled.info
        self.opened_at = self.idle_since = time.monotonic()
        socket = dialect.socket(pooled.dbapi_connection)
        self._readable = None if socket is None else readiness(socket)

    def hung_up(self) -> bool:
        return bool(self._readable and self._readable(0))


class Pool:
    def __init__(self, engine: Engine, dialect: Dialect, *, owned: bool) -> None:
        self._engine = engine
        self._dialect = dialect
        self._owned = owned
        self._trusted_since = 0.0

    def take(self) -> Checkout:
        while True:
            checkout, now = self._check_out(), time.monotonic()
            used, checkout.info["queuekit_used"] = checkout.info.get("queuekit_used"), now
            since = max(self._trusted_since, now - self._dialect.longest_idle)
            if used is None or (used >= since and not checkout.hung_up()):
                return checkout
            self._close(checkout)

    def give_back(self, checkout: Checkout) -> None:
        checkout.pooled.close()

    def discard(self, checkout: Checkout) -> None:
        self._trusted_since = time.monotonic()  # The idle connections lead to the same server.
        self._close(checkout)

    def detach(self, checkout: Checkout) -> Any:
        """Take the connection out of the pool for good, and return the object that holds it."""
        checkout.pooled.detach()
        return checkout.pooled

    def close(self) -> None:
        if self._owned:
            self._engine.dispose()

    def _close(self, checkout: Checkout) -> None:
        checkout.pooled.invalidate()

    def _check_out(self) -> Checkout:
        pooled: Any = self._engine.raw_connection()
        if not self._owned:  # The caller's engine gets it back in its own mode.
            dialect: Any = self._engine.dialect
            dialect.set_isolation_level(pooled.dbapi_connection, "AUTOCOMMIT")
            on_return = pooled._connection_record.finalize_callback
            on_return.append(dialect.reset_isolation_level)
            if undo := self._dialect.borrow(pooled.dbapi_connection, pooled.info):
                on_return.append(undo)
        return Checkout(pooled, self._dialect)
