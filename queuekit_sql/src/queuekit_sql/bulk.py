"""Inserts many rows in one statement, as each database does that fastest."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec.json import encode
from sqlalchemy import JSON, Table, Text, cast, func, literal_column, select

from queuekit_sql.dialects import Dialect, Fault
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Statement, new

_MANY = 100


class Bulk:
    """If a row's primary key exists already, only the columns in `overwrite` are written."""

    def __init__(self, dialect: Dialect, table: Table, overwrite: Sequence[str] = ()) -> None:
        self._dialect = dialect
        self._table = table
        self._overwrite = overwrite
        self._statement = lru_cache(256)(self._build)

    @classmethod
    def locking(cls, dialect: Dialect, table: Table) -> "Bulk":
        """One that locks a row that exists, and leaves it as it is.

        PostgreSQL locks it only for an update, so there its first column is set to itself.
        """
        return cls(dialect, table, table.c.keys()[:1] if dialect.name == "postgresql" else ())

    def rows(self, session: Session, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            self.columns(session, dict(zip(names, zip(*rows, strict=True), strict=True)))

    def columns(self, session: Session, columns: Mapping[str, Sequence[Any]]) -> None:
        names, keys = tuple(columns), [f"{name}_" for name in columns]
        if self._dialect.name != "postgresql":
            rows = zip(*columns.values(), strict=True)
            params = [dict(zip(keys, row, strict=True)) for row in rows]
            return session.many(self._statement(names, None, True), params)
        # PostgreSQL gets one array for each column, or a single value if all rows share it.
        varying = tuple(n for n, values in columns.items() if values.count(values[0]) < len(values))
        arrays = as_arrays(columns, varying)
        may_fail = len(columns[names[0]]) >= _MANY and not session.in_transaction
        if self._overwrite or not (may_fail and self._all_new(session, names, varying, arrays)):
            session.count(self._statement(names, varying, True), arrays)
        return None

    def _all_new(
        self, session: Session, names: Sequence[str], varying: Sequence[str], arrays: Params
    ) -> bool:
        """Try a plain INSERT, and say whether it has worked.

        ON CONFLICT makes PostgreSQL a quarter slower, and only a repeated push needs it.
        """
        try:
            session.count(self._statement(names, varying, False), arrays)
        except Exception as error:
            if self._dialect.fault(error) is not Fault.EXISTS:
                raise
            return False
        return True

    def _build(
        self, names: Sequence[str], arrays: Sequence[str] | None, expects_conflicts: bool
    ) -> Statement:
        insert = self._table.insert()
        if expects_conflicts:
            insert = self._dialect.insert(self._table, self._overwrite)
        columns = [self._table.c[name] for name in names]
        if arrays is None:
            return self._dialect.compile(insert.values({c: new(c.key, c.type) for c in columns}))
        return self._dialect.compile(from_arrays(insert, names, arrays))


def as_arrays(columns: Mapping[str, Sequence[Any]], varying: Sequence[str]) -> dict[str, Any]:
    """The parameters for `from_arrays`."""
    return {f"{n}_": encode(v).decode() if n in varying else v[0] for n, v in columns.items()}


def from_arrays(insert: Any, names: Sequence[str], varying: Sequence[str]) -> Any:
    """PostgreSQL's INSERT, with an array for each column that varies, or else one value."""
    values: list[Any] = []
    for column in (insert.table.c[name] for name in names):
        type_: Any = Text() if column.type.python_type is str else column.type
        value: Any = new(column.key, type_)
        if column.key in varying:  # JSON is written far faster than the driver's arrays.
            value = func.json_array_elements_text(cast(cast(new(column.key), Text), JSON))
            if column.type.python_type is bytes:
                value = func.decode(value, literal_column("'base64'"))
        values.append(cast(value, type_))
    return insert.from_select(names, select(*values))
