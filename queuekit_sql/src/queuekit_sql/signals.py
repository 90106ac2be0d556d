"""The table of stored signals.

A job's signals change only while its row is locked, and that row has their count and weight. So a
signal cannot slip past a settlement that starts a wait or deletes the job, and a job without
signals never costs a look at this table.
"""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import bindparam, select

from queuekit.contracts import Page, Signal
from queuekit_sql.bulk import Bulk, as_arrays, from_arrays
from queuekit_sql.dialects import Dialect
from queuekit_sql.paging import Pages, make_cursor, read_cursor
from queuekit_sql.session import Session

_COLUMNS = ("path", "job", "name", "weight", "size", "value")


def path_of(queue: str, id: str, name: str = "") -> str:
    """A signal's `path` or, without a name, its `job`. No id or queue has a brace in it."""
    return f"{id}{{{queue}}}{name}"


class Signals:
    def __init__(self, dialect: Dialect) -> None:
        table, compile = dialect.tables.signals, dialect.compile
        signal = table.c
        self._dialect = dialect
        self._insert = Bulk(dialect, table)
        named, of_jobs = dialect.among(signal.path, "paths"), dialect.among(signal.job, "jobs")
        # The lock makes MySQL read the latest rows, whatever the isolation level is.
        weights = select(signal.path, signal.weight).where(named).with_for_update()
        self._weights = compile(dialect.by_id(weights, table))
        self._delete = compile(dialect.by_id(table.delete().where(named), table))
        self._delete_all = compile(dialect.by_index(table.delete().where(of_jobs), table, "job"))

        def pages(*conditions: Any) -> Pages:
            query = select(signal.job, signal.name, signal.weight).where(*conditions)
            query = dialect.by_index(query.order_by(signal.job, signal.name), table, "job")
            return Pages(dialect, query, signal.size, signal.value)

        self._of_jobs = pages(of_jobs)
        self._rest_of_job = pages(signal.job == bindparam("job_"), signal.name > bindparam("after"))

    def weights(self, session: Session, paths: Collection[str]) -> dict[str, int]:
        """The weights of those that are stored."""
        if not paths:
            return {}
        return session.mapping(self._weights, {"paths": self._dialect.words(paths)})

    def insert(self, session: Session, signals: Sequence[Signal]) -> None:
        self._dialect.require_room(session, (len(signal.value) for signal in signals))
        self._insert.rows(session, _COLUMNS, _rows(signals))

    def insertion(self) -> Any:
        """On PostgreSQL, the INSERT as a part of another statement. It fails on a repeated name."""
        return from_arrays(self._dialect.tables.signals.insert(), _COLUMNS, _COLUMNS)

    def arrays(self, signals: Sequence[Signal]) -> dict[str, Any]:
        """The parameters for `insertion`."""
        columns = zip(*_rows(signals), strict=True)
        return as_arrays(dict(zip(_COLUMNS, columns, strict=True)), _COLUMNS)

    def delete(self, session: Session, paths: Collection[str]) -> None:
        if paths:
            session.count(self._delete, {"paths": self._dialect.words(paths)})

    def delete_all(self, session: Session, jobs: Collection[tuple[str, str]]) -> None:
        """Delete every signal of these jobs, which are given by queue and id."""
        if jobs:
            paths = self._dialect.words(path_of(queue, id) for queue, id in jobs)
            session.count(self._delete_all, {"jobs": paths})

    def read(self, session: Session, queue: str, ids: Sequence[str], cursor: str) -> Page[Signal]:
        """A cursor has the last job and name so far. Without a name, that job has no more."""
        last_job, last_name = read_cursor(cursor, tuple[str, str]) if cursor else ("", "")
        later = {job for id in ids if (job := path_of(queue, id)) > last_job}
        if last_name:
            rows, more = self._rest_of_job.read(session, {"job_": last_job, "after": last_name})
        elif later:
            rows, more = self._of_jobs.read(session, {"jobs": self._dialect.words(later)})
        else:
            return Page([], None)
        signals = [
            Signal(queue, job.partition("{")[0], name, bytes(value), weight)
            for job, name, weight, _, value in rows
        ]
        if more:
            return Page(signals, make_cursor(rows[-1][:2]))
        return Page(signals, make_cursor([last_job, ""]) if last_name and later else None)


def _rows(signals: Sequence[Signal]) -> list[tuple[Any, ...]]:
    return [
        (job + s.name, job, s.name, s.weight, len(s.value), s.value)
        for s in signals
        for job in [path_of(s.queue, s.id)]
    ]
