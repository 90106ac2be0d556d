"""Picks and changes the first jobs of a queue, through the index that keeps them in order."""

from typing import Any

from sqlalchemy import ColumnElement, Select, any_, bindparam, func, literal_column, select

from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Statement, inline
from queuekit_sql.states import READY


def if_still(dialect: Dialect, update: Any, state: int) -> Statement:
    """An update of those of a queue's jobs with the given `ids` that are still in a state."""
    jobs = dialect.tables.jobs
    chosen = dialect.keyed(jobs, jobs.c.id, "ids") & (jobs.c.state == inline(state))
    return dialect.compile(dialect.by_id(update.where(chosen)))


def in_range(dialect: Dialect, state: int) -> ColumnElement[bool]:
    """A queue's jobs in a state, as a range of the index. It leaves out groups' ready jobs."""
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
    return dialect.by_order(query)  # type: ignore[no-any-return]


ADDRESS = literal_column("ctid", type_=None)  # type: ignore[var-annotated]
"""Where PostgreSQL keeps a row."""


def at_addresses(query: Select[Any]) -> ColumnElement[bool]:
    """The rows whose addresses a query gives. `ARRAY` makes PostgreSQL run it exactly once."""
    return any_(func.array(query.scalar_subquery())) == ADDRESS


class InOrder:
    """Change the jobs that `first_in_order` picks, and return the `key_and_group` of each."""

    def __init__(self, dialect: Dialect, picked: Select[Any], values: Any, state: int) -> None:
        jobs = dialect.tables.jobs
        update = jobs.update().ordered_values(*values)
        self._words = dialect.words
        self._in_one_statement = dialect.name == "postgresql"
        if self._in_one_statement:
            picked = picked.add_columns(ADDRESS).correlate(None)
            self._pick = dialect.compile(
                update.where(at_addresses(picked)).returning(jobs.c.key_and_group)
            )
        else:
            self._pick = dialect.compile(picked.add_columns(jobs.c.id, jobs.c.key_and_group))
            self._change = if_still(dialect, update, state)

    def __call__(self, session: Session, params: Params) -> list[str | None]:
        """This runs in the caller's transaction."""
        rows = session.rows(self._pick, params)
        if rows and not self._in_one_statement:
            session.count(self._change, {**params, "ids": self._words(id for id, _ in rows)})
        return [row[-1] for row in rows]
