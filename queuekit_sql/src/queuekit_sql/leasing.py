"""Reserves jobs, and takes leases back."""

from typing import Any

from sqlalchemy import bindparam, func, null, select

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Reservation
from queuekit_sql.changes import FromLine, first_in_line
from queuekit_sql.claiming import InOneStatement, InSteps
from queuekit_sql.database import Session
from queuekit_sql.dialects import Dialect
from queuekit_sql.records import is_paused
from queuekit_sql.statement import inline
from queuekit_sql.tables import DELAYED, READY, RUNNING, micros


def back_in_line(job: Any) -> list[tuple[Any, Any]]:
    """The values that give a job the place of its `ready_at`."""
    return [
        (job.state, inline(READY)),
        (job.nice, -job.priority),
        (job.at, job.ready_at),
        (job.token, null()),
    ]


class Leasing:
    def __init__(self, dialect: Dialect, *, skip_locked: bool) -> None:
        job, queue = dialect.tables.jobs.c, bindparam("queue_")  # type: ignore[var-annotated]
        crash = [(n, func.coalesce(n, inline(0)) + inline(1)) for n in (job.attempts, job.crashes)]
        due = job.at <= dialect.now
        owned = func.substr(job.token, inline(1), bindparam("length")) == bindparam("prefix")

        def returning(state: int, condition: Any, *more: Any, wait: bool = False) -> FromLine:
            picked = first_in_line(dialect, state, condition, skip_locked=skip_locked and not wait)
            return FromLine(dialect, picked, [*back_in_line(job), *more], state)

        self._promote = returning(DELAYED, due)
        self._expire = returning(RUNNING, due, *crash)
        self._reclaim = {
            False: returning(RUNNING, owned, wait=True),
            True: returning(RUNNING, owned, *crash, wait=True),
        }
        firsts = (dialect.first_at(queue, state) for state in (DELAYED, RUNNING, READY))
        self._look = dialect.compile(select(dialect.now, is_paused(dialect, queue), *firsts))
        claiming = InOneStatement if dialect.name == "postgresql" else InSteps
        self._claim = claiming(dialect, skip_locked=skip_locked)

    def reserve(
        self, session: Session, queue: str, limit: int, token: str, seconds: float
    ) -> Reservation:
        params = {"queue_": queue, "limit": BATCH_JOBS, "token_": token, "lease": micros(seconds)}
        ((now, paused, delayed, running, ready),) = session.rows(self._look, params)
        if paused:
            return Reservation([], None)
        sweeps = [(running, self._expire), (delayed, self._promote)]
        if sweeps := [(at, sweep) for at, sweep in sweeps if at is not None and at <= now]:
            for _, sweep in sweeps:
                sweep(session, params)
            session.commit()
            ((now, _, delayed, running, ready),) = session.rows(self._look, params)

        jobs = [] if ready is None else self._claim(session, {**params, "limit": limit})
        if len(jobs) == limit or sum(len(j.payload) + len(j.headers) for j in jobs) >= BATCH_BYTES:
            return Reservation(jobs, 0)
        waits = [max(at - now, 0) / 1e6 for at in (delayed, running) if at is not None]
        if ready is not None:  # others may hold ready jobs that they will not take after all
            waits.append(seconds if jobs else 0.01)
        return Reservation(jobs, min(waits, default=None))

    def reclaim(self, session: Session, queue: str, prefix: str, crashed: bool) -> int:
        params = {"queue_": queue, "limit": BATCH_JOBS, "prefix": prefix, "length": len(prefix)}
        return self._reclaim[crashed](session, params)
