"""Small values by kind and key. Pauses and the format are records too."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET
from sqlalchemy import ColumnElement, bindparam, exists, func, select
from sqlalchemy import literal_column as sql

from queuekit.contracts import Page, Record, Write
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.paging import Pages, make_cursor, read_cursor
from queuekit_sql.session import Session
from queuekit_sql.statement import inline, new
from queuekit_sql.tables import FOR_EVER, key_text, micros

PAUSE = "@pause"
_COLUMNS = ("kind", "name", "written_at", "expires_at", "value")
_PRUNE_EVERY, _MOST_PRUNED = 10.0, 5000


def is_paused(dialect: Dialect, queue: Any) -> ColumnElement[bool]:
    record = dialect.tables.records.c
    return exists().where(
        record.kind == sql(f"'{PAUSE}'"), record.name == queue, record.expires_at > dialect.now
    )


class Records:
    def __init__(self, dialect: Dialect) -> None:
        table, now = dialect.tables.records, dialect.now
        record = table.c
        self._dialect = dialect
        of_kind, alive = record.kind == new("kind"), record.expires_at > now
        named = of_kind & dialect.among_texts(record.name, "names")
        later = now + bindparam("lifetime")
        one = dialect.insert(table, _COLUMNS[2:]).values(
            kind=new("kind"), name=new("name"), written_at=now, expires_at=later, value=new("value")
        )
        self._write_one = dialect.compile(one)
        self._write = Bulk(dialect, table, _COLUMNS[2:])
        self._lock = Bulk.locking(dialect, table)
        self._delete = dialect.compile(dialect.by_id(table.delete().where(named), table))
        self._delete_expired = dialect.compile(
            dialect.by_id(table.delete().where(named, ~alive), table)
        )
        expired = select(record.kind, record.name).where(~alive).order_by(record.expires_at)
        self._expired = dialect.compile(expired.limit(inline(_MOST_PRUNED)))
        self._prune_at = 0.0
        read = select(record.name, record.value, now - record.written_at).where(alive)
        self._read_all = dialect.compile(read.where(of_kind))
        self._read_some = dialect.compile(dialect.by_id(read.where(named), table))
        later_ones = select(record.name, record.expires_at - now, now - record.written_at)
        later_ones = later_ones.where(of_kind, record.name >= bindparam("start"))
        later_ones = dialect.by_id(later_ones.order_by(record.name), table)
        self._pages = Pages(dialect, later_ones, func.length(record.value), record.value)

    def write(self, session: Session, writes: Sequence[Write]) -> bool:
        if not session.in_transaction and time.monotonic() >= self._prune_at:
            self._prune(session)
        self._dialect.require_room(session, (len(write.value) for write in writes))
        writes = sorted(writes, key=lambda write: (write.kind, write.key))
        checked = [write for write in writes if write.expect is not UNSET]
        if len(writes) > 1 or checked:
            session.begin()
        if checked and not self._as_expected(session, checked):
            session.rollback()
            return False
        kept = [write for write in writes if write.seconds != 0]
        if len(kept) == 1:
            names = {"kind_": kept[0].kind, "name_": kept[0].key, "value_": kept[0].value}
            session.count(self._write_one, {**names, "lifetime": _lifetime(kept[0])})
        elif kept:
            now = self._dialect.read_clock(session)
            rows = [(w.kind, w.key, now, now + _lifetime(w), w.value) for w in kept]
            self._write.rows(session, _COLUMNS, rows)
        for params in self._by_kind((w.kind, w.key) for w in writes if w.seconds == 0):
            session.count(self._delete, params)
        return True

    def read(
        self, session: Session, kind: str, keys: Sequence[str] | None = None
    ) -> dict[str, Record]:
        if keys is not None and not keys:
            return {}
        statement = self._read_all if keys is None else self._read_some
        rows = session.rows(statement, {"kind_": kind, "names": self._dialect.texts(keys or ())})
        return {key_text(key): Record(bytes(value), age / 1e6) for key, value, age in rows}

    def scan(self, session: Session, kind: str, cursor: str) -> Page[tuple[str, Record]]:
        (start,) = read_cursor(cursor, tuple[str]) if cursor else ("",)
        rows, more = self._pages.read(session, {"kind_": kind, "start": start})
        alive = [
            (key_text(key), Record(bytes(value), age / 1e6))
            for key, left, age, _, value in rows
            if left > 0
        ]
        # No key has a NUL, so this is the least one that is greater than the last.
        return Page(alive, make_cursor([key_text(rows[-1][0]) + "\x01"]) if more else None)

    def _as_expected(self, session: Session, writes: list[Write]) -> bool:
        """A missing record cannot be locked, so it is first inserted as an expired one."""
        self._lock.rows(session, _COLUMNS, [(write.kind, write.key, 0, 0, b"") for write in writes])
        values = {
            (params["kind_"], key_text(key)): bytes(value)
            for params in self._by_kind((write.kind, write.key) for write in writes)
            for key, value, _ in session.rows(self._read_some, params)
        }
        return all(values.get((write.kind, write.key)) == write.expect for write in writes)

    def _prune(self, session: Session) -> None:
        expired = session.rows(self._expired)
        for params in self._by_kind(map(key_text, row) for row in expired):
            session.count(self._delete_expired, params)
        self._prune_at = time.monotonic() + (0 if len(expired) == _MOST_PRUNED else _PRUNE_EVERY)

    def _by_kind(self, records: Any) -> list[dict[str, Any]]:
        keys = defaultdict(list)
        for kind, key in records:
            keys[kind].append(key)
        return [{"kind_": kind, "names": self._dialect.texts(own)} for kind, own in keys.items()]


def _lifetime(write: Write) -> int:
    return FOR_EVER if write.seconds is None else micros(write.seconds)
