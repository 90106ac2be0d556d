"""Leases the first ready jobs of a queue without groups, or the jobs whose turn it is."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import bindparam, func, literal_column, null, select

from queuekit.contracts import BATCH_BYTES, Attempts, Reserved
from queuekit_sql import key_and_group
from queuekit_sql.by_order import ADDRESS, at_addresses, first_in_order, if_still, in_range
from queuekit_sql.dialects import Dialect
from queuekit_sql.paging import fitting
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Rows, inline, new, position
from queuekit_sql.states import READY, RUNNING

MANY_JOBS = 100
"""A reserve of so many jobs suggests a backlog."""
_RANK_TIME_AND_ID = itemgetter(-1, 5, 0)


def attempts(
    attempts: int | None, crashes: int, error: str | None, notes: str | None
) -> Attempts | None:
    return None if attempts is None else Attempts(attempts, crashes, error or "", notes or "")


def lease(dialect: Dialect) -> Any:
    """The caller works out `lease_end`, because a server would read its clock for every row."""
    jobs = dialect.tables.jobs
    return jobs.update().values(
        state=inline(RUNNING),
        ready_group=inline(0),
        rank=inline(0),
        at=bindparam("lease_end"),
        token=new("token"),
        holds=jobs.c.holds.op("&")(inline(key_and_group.UNTIL_FINISHED)),
    )


def details(job: Any) -> list[Any]:
    """The columns that a reserve reads. Most jobs have none of those after the first six."""
    rare = job.cancelled, job.attempts, job.crashes, job.error, job.notes
    return [job.id, job.name, job.payload, job.headers, job.key_and_group, job.ready_at, *rare]


def reserved(params: Params, rows: Rows) -> list[Reserved]:
    """The jobs in rows of `details`, or of just its first six."""
    queue, token, jobs = params["queue_"], params["token_"], []
    for row in rows:
        job = Reserved(row[0], queue, token, row[1], row[2], row[3] or "")
        if row[4]:
            job.key, job.group = key_and_group.split(row[4])
        if len(row) > 6 and (row[6] or row[7] is not None):
            job.cancelled, job.attempts = bool(row[6]), attempts(*row[7:11])
        jobs.append(job)
    return jobs


def waited(rows: Rows, now: int) -> list[float]:
    return [(now - row[5]) / 1e6 if row[5] < now else 0.0 for row in rows]


class InOneStatement:
    """PostgreSQL locks, updates and returns the jobs in one round trip."""

    def __init__(self, dialect: Dialect, *conditions: Any, skip_locked: bool) -> None:
        job = dialect.tables.jobs.c
        first = first_in_order(dialect, READY, *conditions, skip_locked=skip_locked)
        columns = ADDRESS.label("address"), job.id, job.queue, job.cancelled, job.size
        locked = first.add_columns(*columns).subquery("locked").c
        before = func.sum(locked.size).over(rows=(None, 0)) - locked.size
        sized = select(*locked, before.label("before")).subquery("sized").c
        chosen = select(*sized).where(sized.before < inline(BATCH_BYTES)).cte("chosen").c
        cancelled = select(chosen.id, chosen.queue).where(chosen.cancelled != null())
        listed = dialect.insert(dialect.tables.cancellations).from_select(
            ["id", "queue"], cancelled
        )
        claim = lease(dialect).where(at_addresses(select(chosen.address)))
        claim = claim.returning(*details(job), -job.priority).add_cte(listed.cte("listed"))
        self._claim = dialect.compile(claim, prepared=True)

    def __call__(self, session: Session, params: Params) -> Rows:
        """The rows are sorted here, which spares the server from copying them all."""
        return sorted(session.rows(self._claim, params), key=_RANK_TIME_AND_ID)


class InSteps:
    """Locks and reads the jobs, then updates them. Only those that are large, are cancelled or
    have attempts are read a second time."""

    def __init__(self, dialect: Dialect, *, skip_locked: bool) -> None:
        job = dialect.tables.jobs.c
        simple = (job.size == inline(0)) & (job.attempts == null()) & (job.cancelled == null())
        columns, self._unpack = dialect.packed(simple, job)
        first = first_in_order(dialect, READY, skip_locked=skip_locked)
        self._dialect = dialect
        self._pick = dialect.compile(first.add_columns(*columns))
        order = [job.rank, job.at]
        head = select(*order).where(in_range(dialect, READY)).order_by(*order).limit(inline(1))
        self._head = dialect.compile(dialect.by_order(head))
        self._pick_from = dialect.compile(first.add_columns(*columns).where(dialect.beyond(order)))
        picked = dialect.among(job.id, "ids") & (job.queue == bindparam("queue_"))
        self._sizes, self._read = (
            dialect.compile(dialect.by_id(select(*columns).where(picked)))
            for columns in ([job.id, job.size], details(job))
        )
        # The old state guards against a server that accepts FOR UPDATE and locks nothing.
        self._lease = if_still(dialect, lease(dialect), READY)
        self._has_one_writer = dialect.name == "sqlite"
        if self._has_one_writer:  # The same rows are still first, and that is the quickest way.
            rowid: Any = literal_column("rowid")
            same = rowid.in_(first.add_columns(rowid).correlate(None))
            self._lease = dialect.compile(lease(dialect).where(same))

    def __call__(self, session: Session, params: Params) -> Rows:
        session.begin()
        rows = self._unpack(self._lock_first(session, params))
        if None in map(itemgetter(2), rows):
            rows = self._complete(session, params["queue_"], rows)
        chosen: Params = {"limit": len(rows)}
        if not self._has_one_writer:
            chosen = {"ids": self._dialect.words([row[0] for row in rows])}
        if rows and session.count(self._lease, {**params, **chosen}) != len(rows):
            session.rollback()
            return self(session, params)
        return rows

    def _lock_first(self, session: Session, params: Params) -> Rows:
        """MySQL also locks the index entries of the jobs that have just gone, which takes longer
        than the rest. So a large reserve first finds out, without locks, where to begin."""
        if self._has_one_writer or params["limit"] < MANY_JOBS:
            return session.rows(self._pick, params)
        for rank, at in session.rows(self._head, params):
            return session.rows(self._pick_from, {**params, **position([rank, at - 1])})
        return []

    def _complete(self, session: Session, queue: str, rows: Sequence[Any]) -> list[Any]:
        def others() -> Params:
            ids = self._dialect.words(row[0] for row in rows if row[2] is None)
            return {"ids": ids, "queue_": queue}

        sizes = session.mapping(self._sizes, others())
        rows = rows[: fitting(sizes.get(row[0], 0) for row in rows)]
        whole = {row[0]: row for row in session.rows(self._read, others())}
        return [whole.get(row[0], row) for row in rows]


class Chosen:
    """Leases those of some jobs that are still ready, in the caller's transaction."""

    def __init__(self, dialect: Dialect) -> None:
        jobs = dialect.tables.jobs
        self._dialect = dialect
        # The sum keeps a planner from looking for the state in the other index.
        chosen = dialect.keyed(jobs, jobs.c.id, "ids") & (jobs.c.state + inline(0) == inline(READY))
        update = dialect.by_id(lease(dialect).where(chosen))
        read = dialect.by_id(select(*details(jobs.c)).where(chosen).with_for_update())
        self._update = dialect.compile(update)
        self._claim = dialect.compile(
            update.returning(*details(jobs.c)) if dialect.returns_rows else read
        )

    def __call__(self, session: Session, ids: list[str], params: Params) -> Rows:
        words = self._dialect.words
        rows = session.rows(self._claim, {**params, "ids": words(ids)}) if ids else []
        found = {row[0]: row for row in rows}
        if found and not self._dialect.returns_rows:
            session.count(self._update, {**params, "ids": words(found)})
        return [found[id] for id in ids if id in found]
