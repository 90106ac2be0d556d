"""Leases the first ready jobs of a queue without groups, or the jobs whose turn it is."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, func, null, select

from queuekit.contracts import BATCH_BYTES, Attempts, Reserved
from queuekit_sql import key_and_group
from queuekit_sql.changes import ADDRESS, ById, at_addresses, first_in_order, in_state
from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline, new
from queuekit_sql.tables import READY, RUNNING


def attempts(
    attempts: int | None, crashes: int, error: str | None, notes: str | None
) -> Attempts | None:
    return None if attempts is None else Attempts(attempts, crashes, error or "", notes or "")


def lease(dialect: Dialect) -> Any:
    jobs = dialect.tables.jobs
    return jobs.update().values(
        state=inline(RUNNING),
        ready_group=inline(0),
        rank=inline(0),
        at=dialect.now + bindparam("lease"),
        token=new("token"),
        holds=jobs.c.holds.op("&")(inline(key_and_group.UNTIL_FINISHED)),
    )


def details(job: Any) -> list[Any]:
    past = job.attempts, job.crashes, job.error, job.notes
    return [job.id, job.name, job.payload, job.headers, job.key_and_group, *past]


def reserved(params: Params, row: Sequence[Any]) -> Reserved:
    """From a row of `details`, or of its first five."""
    job = Reserved(row[0], params["queue_"], params["token_"], row[1], row[2], row[3] or "")
    if row[4]:
        job.key, job.group = key_and_group.split(row[4])
    if len(row) > 5 and row[5] is not None:
        job.attempts = attempts(*row[5:])
    return job


class InOneStatement:
    """PostgreSQL locks, updates and returns the jobs in one round trip."""

    def __init__(self, dialect: Dialect, *, skip_locked: bool) -> None:
        job = dialect.tables.jobs.c
        first = first_in_order(dialect, READY, skip_locked=skip_locked)
        locked = first.add_columns(ADDRESS.label("address"), job.size).subquery("locked").c
        before = func.sum(locked.size).over(rows=(None, 0)) - locked.size
        sized = select(locked.address, before.label("before")).subquery("sized").c
        fitting = select(sized.address).where(sized.before < inline(BATCH_BYTES))
        leased = (
            lease(dialect)
            .where(at_addresses(fitting))
            .returning(*details(job), job.priority, job.ready_at)
            .cte("leased")
        ).c
        self._claim = dialect.compile(
            select(*details(leased)).order_by(leased.priority.desc(), leased.ready_at, leased.id),
            prepared=True,
        )

    def __call__(self, session: Session, params: Params) -> list[Reserved]:
        return [reserved(params, row) for row in session.rows(self._claim, params)]


class InSteps:
    """Lock and read, then update. Only jobs with bulk or attempts are read again."""

    def __init__(self, dialect: Dialect, *, skip_locked: bool) -> None:
        job = dialect.tables.jobs.c
        simple = (job.size == inline(0)) & (job.attempts == null())
        columns, self._unpack = dialect.packed(simple, job)
        first = first_in_order(dialect, READY, skip_locked=skip_locked)
        self._dialect = dialect
        self._pick = dialect.compile(first.add_columns(*columns))
        picked = dialect.among(job.id, "ids") & (job.queue == bindparam("queue_"))
        self._sizes, self._read = (
            dialect.compile(dialect.by_id(select(*columns).where(picked)))
            for columns in ([job.id, job.size], details(job))
        )
        # The old state guards against a server that accepts FOR UPDATE and locks nothing.
        self._lease = ById(dialect, lease(dialect), in_state(dialect, READY))

    def __call__(self, session: Session, params: Params) -> list[Reserved]:
        session.begin()
        rows = self._unpack(session.rows(self._pick, params))
        if any(row[2] is None for row in rows):
            rows = self._complete(session, params["queue_"], rows)
        if rows and not self._lease.all(session, [row[0] for row in rows], params):
            session.rollback()
            return self(session, params)
        return [reserved(params, row) for row in rows]

    def _complete(self, session: Session, queue: str, rows: Sequence[Any]) -> list[Any]:
        def others() -> Params:
            ids = self._dialect.words(row[0] for row in rows if row[2] is None)
            return {"ids": ids, "queue_": queue}

        sizes = session.mapping(self._sizes, others())
        total = 0
        for count, row in enumerate(rows, 1):
            total += sizes.get(row[0], 0)
            if total >= BATCH_BYTES:
                rows = rows[:count]
                break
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

    def __call__(self, session: Session, ids: list[str], params: Params) -> list[Reserved]:
        words = self._dialect.words
        rows = session.rows(self._claim, {**params, "ids": words(ids)}) if ids else []
        found = {row[0]: row for row in rows}
        if found and not self._dialect.returns_rows:
            session.count(self._update, {**params, "ids": words(found)})
        return [reserved(params, found[id]) for id in ids if id in found]
