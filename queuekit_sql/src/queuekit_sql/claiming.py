"""Leases the first ready jobs of a queue."""

from typing import Any

from sqlalchemy import bindparam, case, func, null, select

from queuekit.contracts import BATCH_BYTES, History, Reserved
from queuekit_sql.changes import ADDRESS, ById, at_addresses, first_in_line, in_state
from queuekit_sql.database import Session
from queuekit_sql.dialects import Dialect
from queuekit_sql.statement import Params, inline, new
from queuekit_sql.tables import READY, RUNNING


def history(
    attempts: int | None, crashes: int, error: str | None, notes: str | None
) -> History | None:
    return None if attempts is None else History(attempts, crashes, error or "", notes or "")


def _lease(dialect: Dialect) -> Any:
    until = dialect.now + bindparam("lease")
    return dialect.tables.jobs.update().values(
        state=inline(RUNNING), nice=inline(0), at=until, token=new("token")
    )


def _details(job: Any) -> list[Any]:
    return [job.payload, job.headers, job.attempts, job.crashes, job.error, job.notes]


class InOneStatement:
    """PostgreSQL locks, updates and returns the jobs in one round trip."""

    def __init__(self, dialect: Dialect, *, skip_locked: bool) -> None:
        job = dialect.tables.jobs.c
        first = first_in_line(dialect, READY, skip_locked=skip_locked)
        locked = first.add_columns(ADDRESS.label("address"), job.size).subquery("locked").c
        before = func.sum(locked.size).over(rows=(None, 0)) - locked.size
        sized = select(locked.address, before.label("before")).subquery("sized").c
        fitting = select(sized.address).where(sized.before < inline(BATCH_BYTES))
        leased = (
            _lease(dialect)
            .where(at_addresses(fitting))
            .returning(job.id, job.name, *_details(job), job.priority, job.ready_at)
            .cte("leased")
        ).c
        self._claim = dialect.compile(
            select(leased.id, leased.name, *_details(leased)).order_by(
                leased.priority.desc(), leased.ready_at, leased.id
            )
        )

    def __call__(self, session: Session, params: Params) -> list[Reserved]:
        queue, token = params["queue_"], params["token_"]
        return [
            Reserved(
                id, queue, token, name, payload, headers or "", history(runs, lost, error, notes)
            )
            for id, name, payload, headers, runs, lost, error, notes in session.rows(
                self._claim, params
            )
        ]


class InSteps:
    """Lock and read, then update. Only jobs with bulk, options or a history are read again."""

    def __init__(self, dialect: Dialect, *, skip_locked: bool) -> None:
        job = dialect.tables.jobs.c
        plain = (job.size == inline(0)) & (job.headers == null()) & (job.attempts == null())
        first = first_in_line(dialect, READY, skip_locked=skip_locked)
        self._dialect = dialect
        self._pick = dialect.compile(
            first.add_columns(job.id, job.name, case((plain, job.payload)))
        )
        chosen = dialect.among(job.id, "ids") & in_state(dialect, READY)
        self._sizes, self._read = (
            dialect.compile(dialect.by_id(select(job.id, *columns).where(chosen)))
            for columns in ([job.size], _details(job))
        )
        # The old state guards against a server that accepts FOR UPDATE and locks nothing.
        self._lease = ById(dialect, _lease(dialect), in_state(dialect, READY))

    def __call__(self, session: Session, params: Params) -> list[Reserved]:
        queue, token = params["queue_"], params["token_"]
        session.begin()
        picked = session.rows(self._pick, params)
        jobs = [Reserved(id, queue, token, name, payload) for id, name, payload in picked]
        if any(payload is None for _, _, payload in picked):
            jobs = self._complete(session, queue, jobs)
        if jobs and not self._lease.all(session, [job.id for job in jobs], params):
            session.rollback()
            return self(session, params)
        return jobs

    def _complete(self, session: Session, queue: str, jobs: list[Reserved]) -> list[Reserved]:
        def others() -> Params:
            ids = self._dialect.words(job.id for job in jobs if job.payload is None)
            return {"queue_": queue, "ids": ids}

        sizes: dict[str, int] = dict(session.rows(self._sizes, others()))  # type: ignore[arg-type]
        total = 0
        for count, job in enumerate(jobs, 1):
            total += sizes.get(job.id, 0)
            if total >= BATCH_BYTES:
                jobs = jobs[:count]
                break
        by_id = {job.id: job for job in jobs}
        for id, payload, headers, *past in session.rows(self._read, others()):
            job = by_id[id]
            job.payload, job.headers, job.history = payload, headers or "", history(*past)
        return jobs
