"""Vacuums PostgreSQL's busiest tables between the visits of autovacuum, which are a minute apart.

Until a vacuum, the index keeps the entries of finished jobs, and every reserve steps over them.
After 100,000 jobs that makes it many times slower, for each worker.
"""

import threading
from contextlib import suppress
from time import monotonic

from sqlalchemy import text

from queuekit.errors import QueueError
from queuekit_sql.database import Database
from queuekit_sql.session import Session

_CHECK_SECONDS, _CHECK_JOBS = 1.0, 100
"""A worker asks whether a vacuum is due once both have passed."""
_MANY_DEAD_ROWS = 20_000
_BYTES_FOR_EACH_SECOND = 50_000_000
"""A vacuum reads all of a table's indexes, so the pause after it grows with their size."""
_MOST_BYTES = 500_000_000
"""Larger indexes are left to autovacuum, because they would keep a connection busy for long."""


class Vacuuming:
    def __init__(self, database: Database) -> None:
        dialect = database.dialect
        name = dialect.compiler.identifier_preparer.format_table
        tables = (f"'{name(t)}'::regclass" for t in (dialect.tables.jobs, dialect.tables.groups))
        # The server's own record of the last vacuum paces all workers together.
        query = f"""
            SELECT oid::regclass::text FROM pg_class, pg_indexes_size(oid) AS bytes
            WHERE oid IN ({", ".join(tables)}) AND pg_has_role(relowner, 'USAGE')
            AND pg_stat_get_dead_tuples(oid) >= {_MANY_DEAD_ROWS} AND bytes <= {_MOST_BYTES}
            AND coalesce(pg_stat_get_last_vacuum_time(oid), '-infinity')
                < now() - make_interval(secs => 1 + bytes / {_BYTES_FOR_EACH_SECOND}.0)
        """
        self._due = dialect.compile(text(query))
        self._database = database
        self._ended, self._next_check = 0, monotonic() + _CHECK_SECONDS
        self._thread: threading.Thread | None = None

    def note_ended(self, jobs: int) -> None:
        """Start a vacuum in the background if one is due. If that fails, autovacuum still runs."""
        self._ended += jobs
        if self._ended < _CHECK_JOBS or monotonic() < self._next_check:
            return
        self._ended, self._next_check = 0, monotonic() + _CHECK_SECONDS
        if self._thread and self._thread.is_alive():
            return
        with suppress(QueueError):
            if due := self._database.run(Session.rows, self._due):
                tables = ", ".join(name for (name,) in due)
                thread = threading.Thread(target=self._vacuum, args=[tables], daemon=True)
                thread.start()
                self._thread = thread

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def _vacuum(self, tables: str) -> None:
        with suppress(QueueError):
            self._database.run(Session.raw, f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) {tables}")
