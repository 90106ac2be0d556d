"""Runs statements on one of the driver's connections."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from queuekit_sql.statement import Params, Rows, Statement


class Session:
    """A connection in autocommit mode, until `begin`."""

    def __init__(self, connection: Any, begin: str) -> None:
        self.connection = connection
        self.in_transaction = False
        self.committing = False
        """Whether a failure now leaves it unknown if the last statement took effect."""
        self._cursor = connection.cursor()
        self._begin = begin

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
            self._cursor.execute(
                statement.sql, statement.complete(params), prepare=True, binary=True
            )
        else:
            self._cursor.execute(statement.sql, statement.complete(params))
        self.committing = False
        return self._cursor.rowcount  # type: ignore[no-any-return]

    def many(self, statement: Statement, params: Sequence[Params]) -> None:
        self.begin()
        self._cursor.executemany(statement.sql, params)

    def begin(self) -> None:
        if not self.in_transaction:
            self._cursor.execute(self._begin)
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
