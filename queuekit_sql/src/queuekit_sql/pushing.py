"""Inserts jobs, on the backend's connection or on the application's."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Text, cast, func, select

from queuekit.contracts import Envelope
from queuekit_sql.dialects import Dialect
from queuekit_sql.statement import Runs, Statement, new
from queuekit_sql.tables import BULKY, DELAYED, FAILED, READY, micros

_REQUIRED = ("id", "payload", "queue", "name", "at", "ready_at")
_OPTIONAL = {
    **dict.fromkeys(("state", "nice", "priority", "size"), 0),
    **dict.fromkeys(("headers", "attempts", "crashes", "error", "notes")),
}
_COLUMNS = (*_REQUIRED, *_OPTIONAL)
_NO_HISTORY = (None,) * 4


def _row(job: Envelope, now: int) -> tuple[Any, ...]:
    at = now + micros(job.delay) if job.at is None else micros(job.at)
    state = FAILED if job.failed else READY if at <= now else DELAYED
    nice = -job.priority if state == READY else 0
    size = len(job.payload) + len(job.headers)
    past = job.history
    return (
        *(job.id, job.payload, job.queue, job.name, at, at),
        *(state, nice, job.priority, size if size > BULKY else 0, job.headers or None),
        *((past.attempts, past.crashes, past.error, past.notes) if past else _NO_HISTORY),
    )


class Pushing:
    """Columns that have their default in every row are left out, so plain jobs cost least."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._clock = dialect.compile(select(dialect.now))
        self._statements: dict[tuple[Any, ...], Statement] = {}

    def push(self, connection: Runs, jobs: Sequence[Envelope]) -> None:
        if len(jobs) == 1 and jobs[0].at is None:
            self._push_one(connection, _row(jobs[0], 0))
        elif jobs:
            now = connection.rows(self._clock)[0][0]
            self._push_many(connection, [_row(job, now) for job in jobs])

    def _push_one(self, connection: Runs, row: tuple[Any, ...]) -> None:
        """In one round trip: the row's times are relative to the database's clock."""
        values = {
            f"{name}_": value
            for name, value in zip(_COLUMNS, row, strict=True)
            if value != _OPTIONAL.get(name, ...)
        }
        connection.count(self._statement("one", tuple(values)), values)

    def _push_many(self, connection: Runs, rows: list[tuple[Any, ...]]) -> None:
        columns = {
            f"{name}_": values
            for name, values in zip(_COLUMNS, zip(*rows, strict=True), strict=True)
            if name not in _OPTIONAL or values.count(_OPTIONAL[name]) < len(rows)
        }
        names = tuple(columns)
        if self._dialect.name != "postgresql":
            params = [
                dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
            connection.many(self._statement("rows", names), params)
            return
        varying = tuple(n for n, values in columns.items() if values.count(values[0]) < len(rows))
        arrays = {n: list(values) if n in varying else values[0] for n, values in columns.items()}
        connection.count(self._statement("arrays", names, varying), arrays)

    def _statement(self, *shape: Any) -> Statement:
        if shape not in self._statements:
            self._statements[shape] = self._dialect.compile(self._build(*shape))
        return self._statements[shape]

    def _build(self, form: str, parameters: Sequence[str], varying: Sequence[str] = ()) -> Any:
        table = self._dialect.tables.jobs
        insert = self._dialect.insert(table)
        columns = [table.c[parameter.removesuffix("_")] for parameter in parameters]
        values: dict[str, Any] = {column.name: new(column.name, column.type) for column in columns}
        if form == "one":
            for name in ("at", "ready_at"):
                values[name] = self._dialect.now + new(name, BigInteger)
        if form != "arrays":
            return insert.values(values)
        for column in columns:
            type_: Any = Text() if column.type.python_type is str else column.type
            if f"{column.name}_" in varying:
                values[column.name] = func.unnest(
                    cast(new(column.name, ARRAY(type_)), ARRAY(type_))
                )
            else:
                values[column.name] = cast(new(column.name, type_), type_)
        return insert.from_select(list(values), select(*values.values()))
