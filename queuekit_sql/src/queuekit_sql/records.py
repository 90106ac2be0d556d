"""Small values by kind and key. Pauses and the format are records too."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    bindparam,
    cast,
    exists,
    func,
    null,
    select,
    union_all,
)
from sqlalchemy import literal_column as sql

from queuekit.contracts import Record, Survey
from queuekit_sql.database import Session
from queuekit_sql.dialects import Dialect
from queuekit_sql.statement import new
from queuekit_sql.tables import key_text, micros

PAUSE, FORMAT_KIND = "@pause", "@format"
FOR_EVER = 10**18


def is_paused(dialect: Dialect, queue: Any) -> ColumnElement[bool]:
    record = dialect.tables.records.c
    return exists().where(
        record.kind == sql(f"'{PAUSE}'"), record.name == queue, record.expires_at > dialect.now
    )


class Records:
    def __init__(self, dialect: Dialect) -> None:
        table, now = dialect.tables.records, dialect.now
        record = table.c
        of_kind, alive = record.kind == new("kind"), record.expires_at > now
        values = {
            "written_at": now,
            "expires_at": now + bindparam("lifetime"),
            "value": new("value"),
        }
        insert = dialect.insert(table, overwrite=list(values))
        self._write = dialect.compile(insert.values(kind=new("kind"), name=new("name"), **values))
        self._prune = dialect.compile(table.delete().where(of_kind, ~alive))
        self._read = dialect.compile(
            select(record.name, record.value, now - record.written_at).where(of_kind, alive)
        )
        self._written: set[tuple[str, str]] = set()

        controls = select(record.kind, record.name, cast(null(), BigInteger), record.value).where(
            record.kind.in_([sql(f"'{PAUSE}'"), sql("'signal'")]), alive
        )
        head = union_all(*dialect.heads()).subquery("heads").c
        queues = select(sql("''"), head.name, func.min(head.at) - now, null()).group_by(head.name)  # type: ignore[var-annotated]
        self._survey = dialect.compile(union_all(controls, queues))

    def write(
        self, session: Session, kind: str, key: str, value: bytes, seconds: float | None
    ) -> None:
        lifetime = FOR_EVER if seconds is None else micros(seconds)
        session.count(
            self._write, {"kind_": kind, "name_": key, "value_": value, "lifetime": lifetime}
        )
        # A heartbeat rewrites one key for ever, and need not look for expired ones each time.
        if not lifetime or (kind, key) not in self._written:
            session.count(self._prune, {"kind_": kind})
            self._written = {(kind, key)}

    def read(self, session: Session, kind: str) -> dict[str, Record]:
        return {
            key_text(key): Record(bytes(value), age / 1e6)
            for key, value, age in session.rows(self._read, {"kind_": kind})
        }

    def survey(self, session: Session) -> Survey:
        survey = Survey({}, set(), {})
        for kind, key, wait, value in session.rows(self._survey):
            if key_text(kind) == PAUSE:
                survey.paused.add(key_text(key))
            elif kind:
                survey.signals[key_text(key)] = bytes(value)
            elif wait is not None:
                survey.waits[key_text(key)] = max(int(wait), 0) / 1e6
        for queue in survey.paused:
            survey.waits.pop(queue, None)
        return survey
