"""The table of results, which settlements write."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from queuekit.contracts import BATCH_JOBS, KeptResult, Page, Result
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.paging import MOST_TOUCHED, Pages, fitting, make_cursor, read_cursor
from queuekit_sql.session import Session
from queuekit_sql.statement import inline, new, position
from queuekit_sql.tables import micros

_COLUMNS = ("id", "queue", "expires_at", "size", "value")


class Results:
    def __init__(self, dialect: Dialect) -> None:
        table, now = dialect.tables.results, dialect.now
        result = table.c
        self._dialect = dialect
        self._lock = Bulk.locking(dialect, table)
        self._write = Bulk(dialect, table, _COLUMNS[2:])

        def by_id(statement: Any) -> Any:
            return dialect.compile(dialect.by_id(statement, table))

        # As a difference, it keeps the planner from using the index of expiry times.
        left = result.expires_at - now
        named, alive = dialect.among(result.id, "ids"), left > inline(0)
        in_queue = result.queue == new("queue")
        self._taken = by_id(select(result.id).where(named, in_queue, alive).with_for_update())
        self._delete = by_id(table.delete().where(named, in_queue))
        read = select(result.id, result.queue, left, result.value).where(named, alive)
        self._read, self._read_in_queue = by_id(read), by_id(read.where(in_queue))
        later = select(result.id, result.queue, left).order_by(result.id, result.queue)
        later = dialect.by_id(later.where(dialect.beyond([result.id, result.queue])), table)
        self._pages = Pages(dialect, later, result.size, result.value)
        expired = select(result.id, result.size).where(result.expires_at <= now)
        expired = expired.order_by(result.expires_at).limit(dialect.limit)
        self._expired = dialect.compile(dialect.by_index(expired, table, "expiry"))
        self._delete_expired = by_id(table.delete().where(named, ~alive))

    def taken(self, session: Session, queue: str, results: Sequence[Result]) -> set[str]:
        """The ids of the exclusive results that exist. The others stay locked for the caller.

        A row that is missing cannot be locked, so each is first inserted as an expired one.
        """
        if not (ids := sorted(result.id for result in results if result.exclusive)):
            return set()
        self._lock.rows(session, _COLUMNS, [(id, queue, 0, 0, b"") for id in ids])
        params = {"queue_": queue, "ids": self._dialect.words(ids)}
        return {id for (id,) in session.rows(self._taken, params)}

    def write(self, session: Session, queue: str, results: Sequence[Result]) -> None:
        if kept := [result for result in results if result.seconds]:
            self._dialect.require_room(session, [len(result.value) for result in kept])
            now = self._dialect.read_clock(session)
            rows = [(r.id, queue, now + micros(r.seconds), len(r.value), r.value) for r in kept]
            self._write.rows(session, _COLUMNS, sorted(rows))
        if deleted := [result.id for result in results if not result.seconds]:
            session.count(self._delete, {"queue_": queue, "ids": self._dialect.words(deleted)})

    def read(self, session: Session, ids: Sequence[str], queue: str | None) -> list[KeptResult]:
        statement = self._read if queue is None else self._read_in_queue
        params = {"queue_": queue, "ids": self._dialect.words(ids)}
        return [_kept(row) for row in session.rows(statement, params)] if ids else []

    def scan(self, session: Session, cursor: str) -> Page[KeptResult]:
        after = read_cursor(cursor, tuple[str, str]) if cursor else ("", "")
        rows, more = self._pages.read(session, position(after))
        alive = [_kept(row) for row in rows if row[2] > 0]
        return Page(alive, make_cursor(rows[-1][:2]) if more else None)

    def expire(self, session: Session) -> bool:
        rows = session.rows(self._expired, {"limit": BATCH_JOBS})
        count = fitting((size for _, size in rows), MOST_TOUCHED)
        if count:
            ids = self._dialect.words(id for id, _ in rows[:count])
            session.count(self._delete_expired, {"ids": ids})
        return count < len(rows) or count == BATCH_JOBS


def _kept(row: Sequence[Any]) -> KeptResult:
    return KeptResult(row[0], row[1], bytes(row[-1]), row[2] / 1e6)
