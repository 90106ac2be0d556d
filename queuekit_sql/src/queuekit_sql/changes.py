"""The two shapes of write that the backend makes, each done as its database does it best."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Select, any_, bindparam, func, literal_column, select

from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline
from queuekit_sql.tables import READY

_MANY = 20


class ById:
    """Change those of some jobs that meet a condition, and tell which they were."""

    def __init__(self, dialect: Dialect, statement: Any, condition: ColumnElement[bool]) -> None:
        job = dialect.tables.jobs.c
        self._dialect = dialect
        chosen = dialect.among(job.id, "ids") & condition
        statement = dialect.by_id(statement.where(chosen))
        self._write = dialect.compile(
            statement.returning(job.id) if dialect.returns_rows else statement
        )
        self._lock = dialect.compile(dialect.by_id(select(job.id).where(chosen).with_for_update()))

    def __call__(self, session: Session, ids: Collection[str], params: Params) -> Collection[str]:
        params = {**params, "ids": self._dialect.words(ids)}
        if self._dialect.returns_rows:
            return [id for (id,) in session.rows(self._write, params)]
        if len(ids) == 1:
            return ids if session.count(self._write, params) else ()
        if not session.in_transaction:  # nearly always, all of them match
            session.begin()
            if session.count(self._write, params) == len(ids):
                return ids
            session.rollback()
            session.begin()
        elif len(ids) >= _MANY and self._dialect.name == "mysql":
            session.raw("SAVEPOINT queuekit")
            if session.count(self._write, params) == len(ids):
                return ids
            session.raw("ROLLBACK TO SAVEPOINT queuekit")
        matched = [id for (id,) in session.rows(self._lock, params)]
        if matched:
            session.count(self._write, {**params, "ids": self._dialect.words(matched)})
        return matched

    def all(self, session: Session, ids: Collection[str], params: Params) -> bool:
        """For jobs that the caller has locked: whether every one was changed."""
        return session.count(self._write, {**params, "ids": self._dialect.words(ids)}) == len(ids)


def in_state(dialect: Dialect, state: int) -> ColumnElement[bool]:
    """An id is unique only within its queue."""
    job = dialect.tables.jobs.c
    return (job.queue == bindparam("queue_")) & (job.state == inline(state))


def in_range(dialect: Dialect, state: int) -> ColumnElement[bool]:
    """As a range of the secondary index, which leaves out the ready jobs of groups."""
    job = dialect.tables.jobs.c
    in_queue = dialect.indexed_queue(job) == bindparam("queue_")
    return (job.ready_group == inline(0)) & in_queue & (job.state == inline(state))


def first_in_order(
    dialect: Dialect, state: int, *conditions: ColumnElement[bool], skip_locked: bool
) -> Select[Any]:
    """Lock the first `limit` jobs of a queue in a state. The caller adds the columns."""
    job = dialect.tables.jobs.c
    order = [job.rank, job.at, job.id] if state == READY else [job.at, job.id]
    query = (
        select()
        .select_from(dialect.tables.jobs)
        .where(in_range(dialect, state))
        .where(*conditions, *([] if state == READY else [job.rank == inline(0)]))
        .order_by(*order)
        .limit(dialect.limit)
        .with_for_update(skip_locked=skip_locked)
    )
    return dialect.by_order(query)


ADDRESS = literal_column("ctid", type_=None)  # type: ignore[var-annotated]
"""Where PostgreSQL keeps a row."""


def at_addresses(query: Select[Any]) -> ColumnElement[bool]:
    """`ARRAY` makes PostgreSQL run the locking query exactly once."""
    return any_(func.array(query.scalar_subquery())) == ADDRESS


class InOrder:
    """Change the jobs that `first_in_order` picks, and return the `key_and_group` of each."""

    def __init__(self, dialect: Dialect, picked: Select[Any], values: Any, state: int) -> None:
        jobs = dialect.tables.jobs
        update = jobs.update().ordered_values(*values)
        self._fused = dialect.name == "postgresql"
        if self._fused:
            picked = picked.add_columns(ADDRESS).correlate(None)
            self._pick = dialect.compile(
                update.where(at_addresses(picked)).returning(jobs.c.key_and_group)
            )
        else:
            self._pick = dialect.compile(picked.add_columns(jobs.c.id, jobs.c.key_and_group))
            self._change = ById(dialect, update, in_state(dialect, state))

    def __call__(self, session: Session, params: Params) -> list[str | None]:
        """In the caller's transaction."""
        rows = session.rows(self._pick, params)
        if rows and not self._fused:
            self._change.all(session, [id for id, _ in rows], params)
        return [row[-1] for row in rows]
