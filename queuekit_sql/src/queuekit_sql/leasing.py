"""Reserves jobs, and takes leases back."""

from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, func, null, select

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Reservation
from queuekit_sql.changes import InOrder, first_in_order
from queuekit_sql.claiming import InOneStatement, InSteps
from queuekit_sql.dialects import Dialect
from queuekit_sql.group_events import GroupEvents
from queuekit_sql.records import is_paused
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline
from queuekit_sql.tables import (
    DELAYED,
    EVENTS,
    FOR_EVER,
    IN_TURN,
    LOCK,
    READY,
    RESTING,
    RUNNING,
    micros,
)
from queuekit_sql.turns import Turns


def made_ready(job: Any) -> list[tuple[Any, Any]]:
    """The values that make a job ready, apart from its place."""
    rank, group = (job.rank, -job.priority), (job.ready_group, job.group_hash)
    return [(job.state, inline(READY)), rank, group, (job.token, null())]


def to_old_place(job: Any) -> list[tuple[Any, Any]]:
    return [*made_ready(job), (job.at, job.ready_at)]


class Leasing:
    def __init__(self, dialect: Dialect, group_events: GroupEvents, *, skip_locked: bool) -> None:
        job, queue = dialect.tables.jobs.c, bindparam("queue_")  # type: ignore[var-annotated]
        crash = [(n, func.coalesce(n, inline(0)) + inline(1)) for n in (job.attempts, job.crashes)]
        due = job.at <= dialect.now
        owned = func.substr(job.token, inline(1), bindparam("length")) == bindparam("prefix")
        self._dialect, self._events = dialect, group_events

        def returning(state: int, condition: Any, *more: Any, wait: bool = False) -> InOrder:
            picked = first_in_order(dialect, state, condition, skip_locked=skip_locked and not wait)
            return InOrder(dialect, picked, [*to_old_place(job), *more], state)

        self._promote = returning(DELAYED, due)
        self._expire = returning(RUNNING, due, *crash)
        self._reclaim = {
            False: returning(RUNNING, owned, wait=True),
            True: returning(RUNNING, owned, *crash, wait=True),
        }
        groups = dialect.tables.groups
        state = groups.c.state
        grouped = select(state).where(
            dialect.indexed_queue(groups.c) == queue, state < inline(LOCK)
        )
        grouped = grouped.order_by(state)
        grouped = dialect.by_order(grouped.limit(inline(1)), groups)
        firsts = [dialect.first_at(queue, state) for state in (DELAYED, RUNNING, READY)]
        self._look = dialect.compile(
            select(dialect.now, is_paused(dialect, queue), *firsts, grouped.scalar_subquery()),
            prepared=True,
        )
        self._look_at_groups = dialect.compile(
            select(*(dialect.first_at(queue, each, groups) for each in (IN_TURN, RESTING, EVENTS)))
        )
        claiming = InOneStatement if dialect.name == "postgresql" else InSteps
        self._claim = claiming(dialect, skip_locked=skip_locked)

    @cached_property
    def _take_turns(self) -> Turns:
        return Turns(self._dialect)

    def reserve(
        self, session: Session, queue: str, limit: int, token: str, seconds: float
    ) -> Reservation:
        params = {"queue_": queue, "limit": BATCH_JOBS, "token_": token, "lease": micros(seconds)}
        ((now, paused, delayed, running, ready, grouped),) = session.rows(self._look, params)
        if paused:
            return Reservation([], None)
        sweeps = [(running, self._expire), (delayed, self._promote)]
        if sweeps := [(at, sweep) for at, sweep in sweeps if at is not None and at <= now]:
            for _, sweep in sweeps:
                self._sweep(session, sweep, params)
            session.commit()
            ((now, _, delayed, running, ready, grouped),) = session.rows(self._look, params)

        params["limit"] = limit
        group_due = FOR_EVER if grouped is None else self._group_due(session, params)
        if group_due <= now:
            return self._take_turns(session, params)
        jobs = [] if ready is None else self._claim(session, params)
        waited = max(now - ready, 0) / 1e6 if jobs else 0
        if len(jobs) == limit or sum(len(j.payload) + len(j.headers) for j in jobs) >= BATCH_BYTES:
            return Reservation(jobs, 0, waited)
        times = [at for at in (delayed, running, group_due) if at is not None and at < FOR_EVER]
        waits = [max(at - now, 0) / 1e6 for at in times]
        if ready is not None:  # others may hold ready jobs that they will not take after all
            waits.append(seconds if jobs else 0.01)
        return Reservation(jobs, min(waits, default=None), waited)

    def reclaim(self, session: Session, queue: str, prefix: str, crashed: bool) -> int:
        params = {"queue_": queue, "limit": BATCH_JOBS, "prefix": prefix, "length": len(prefix)}
        return self._sweep(session, self._reclaim[crashed], params)

    def _sweep(self, session: Session, sweep: InOrder, params: Params) -> int:
        session.begin()
        keys_and_groups = sweep(session, params)
        self._events.returned(session, params["queue_"], keys_and_groups)
        return len(keys_and_groups)

    def _group_due(self, session: Session, params: Params) -> int:
        (times,) = session.rows(self._look_at_groups, params)
        return min((at for at in times if at is not None), default=FOR_EVER)
