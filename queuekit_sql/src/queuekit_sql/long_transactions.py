"""Notices that a long transaction keeps PostgreSQL from forgetting the jobs that have finished.

While any transaction is open, the rows that are deleted after it began stay in the table and in its
indexes. A query for a queue's first job must then step over every job that has finished since.
"""

import threading
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from sqlalchemy import text

from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session

T = TypeVar("T")

_SLOW = 0.002
"""A query from the start of the index that takes so many seconds may be stepping over dead rows."""
_CHECK_EVERY = 0.25
_MANY_DEAD_ROWS = 1000
_LEAST_PAUSE, _PAUSE_FOR_EACH_SECOND = 1.0, 100
"""Such a query is then repeated so seldom that it takes a hundredth of the time."""

_OLDEST = """
    SELECT id::text FROM pg_stat_activity, unnest(ARRAY[backend_xid, backend_xmin]) AS id
    WHERE id IS NOT NULL AND pid <> pg_backend_pid()
    UNION ALL SELECT xmin::text FROM pg_replication_slots WHERE xmin IS NOT NULL
"""


class LongTransactions:
    def __init__(self, dialect: Dialect) -> None:
        table = dialect.compiler.identifier_preparer.format_table(dialect.tables.jobs)
        query = f"""
            SELECT id FROM ({_OLDEST}) AS ids
            WHERE pg_stat_get_dead_tuples('{table}'::regclass) >= {_MANY_DEAD_ROWS}
            ORDER BY age(id::xid) DESC LIMIT 1
        """
        self._oldest = dialect.compile(text(query))
        self._lock = threading.Lock()
        self._last_oldest: str | None = None
        self._next_check, self._is_open = 0.0, False

    def read_from_start(self, session: Session, read: Callable[[], T]) -> tuple[T, float | None]:
        """Run a query that steps over any dead rows, and return its answer.

        If a long transaction has made it slow, also return the time on the monotonic clock until
        which the caller should do without such a query.
        """
        began = monotonic()
        answer = read()
        seconds = monotonic() - began
        if seconds < _SLOW or not self._any_open(session):
            return answer, None
        return answer, monotonic() + max(_LEAST_PAUSE, seconds * _PAUSE_FOR_EACH_SECOND)

    def _any_open(self, session: Session) -> bool:
        """A transaction is long if it is the oldest at two checks in a row."""
        with self._lock:
            if monotonic() < self._next_check:
                return self._is_open
            self._next_check = monotonic() + _CHECK_EVERY
        oldest = next((id for (id,) in session.rows(self._oldest)), None)
        self._is_open = oldest is not None and oldest == self._last_oldest
        self._last_oldest = oldest
        return self._is_open
