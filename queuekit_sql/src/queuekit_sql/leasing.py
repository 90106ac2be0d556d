"""Reserves jobs, and takes leases back."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, func, null, select

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Reservation
from queuekit_sql import key_and_group
from queuekit_sql.by_order import InOrder, first_in_order
from queuekit_sql.cancellations import Cancellations
from queuekit_sql.claiming import MANY_JOBS, InOneStatement, InSteps, reserved, waited
from queuekit_sql.dialects import Dialect
from queuekit_sql.floors import Floors
from queuekit_sql.group_events import GroupEvents
from queuekit_sql.long_transactions import LongTransactions
from queuekit_sql.records import is_paused
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Rows, Statement, inline
from queuekit_sql.states import BECOME_READY, DELAYED, READY, RUNNING, WAITING_TO_RUN
from queuekit_sql.tables import EVENTS, FOR_EVER, IN_TURN, LOCK, RESTING, micros
from queuekit_sql.turns import Turns


class Leasing:
    def __init__(
        self,
        dialect: Dialect,
        group_events: GroupEvents,
        long: LongTransactions | None,
        *,
        skip_locked: bool,
    ) -> None:
        job, queue = dialect.tables.jobs.c, bindparam("queue_")  # type: ignore[var-annotated]
        crash = [(n, func.coalesce(n, inline(0)) + inline(1)) for n in (job.attempts, job.crashes)]
        due = job.at.between(bindparam("first_due"), dialect.now)
        owned = func.substr(job.token, inline(1), bindparam("length")) == bindparam("prefix")
        self._dialect, self._events = dialect, group_events
        self._cancellations = Cancellations(dialect)
        ready = [(job.state, inline(READY)), (job.token, null())]
        ready += [(job.rank, -job.priority), (job.ready_group, job.group_hash)]
        old_place = (job.at, job.ready_at)

        def making_ready(state: int, condition: Any, *more: Any, wait: bool = False) -> InOrder:
            picked = first_in_order(dialect, state, condition, skip_locked=skip_locked and not wait)
            return InOrder(dialect, picked, [*ready, *more], state)

        self._make_ready = {
            RUNNING: making_ready(RUNNING, due, old_place, *crash),
            DELAYED: making_ready(DELAYED, due, old_place),
            WAITING_TO_RUN: making_ready(
                WAITING_TO_RUN, due, (job.ready_at, job.at), (job.wait, null())
            ),
        }
        self._reclaim = {
            False: making_ready(RUNNING, owned, old_place, wait=True),
            True: making_ready(RUNNING, owned, old_place, *crash, wait=True),
        }
        groups = dialect.tables.groups
        state = groups.c.state
        grouped = select(state).where(
            dialect.indexed_queue(groups.c) == queue, state < inline(LOCK)
        )
        grouped = grouped.order_by(state)
        grouped = dialect.by_order(grouped.limit(inline(1)), groups)
        firsts = [dialect.first_at(queue, state) for state in (READY, *BECOME_READY)]
        look = select(dialect.now, is_paused(dialect, queue), grouped.scalar_subquery())
        self._look = dialect.compile(look.add_columns(*firsts), prepared=True)
        # An index keeps the entries of recent jobs for a while after they have gone, and the look
        # must step over them all. This one takes for granted that a job is ready, and reads only
        # the others that are due.
        only_due = (job.at <= dialect.now) & (job.rank == inline(0))
        due_firsts = [dialect.first_at(queue, state, None, only_due) for state in BECOME_READY]
        self._quick_look = dialect.compile(look.add_columns(inline(0), *due_firsts), prepared=True)
        self._backlogged: set[str] = set()
        """The queues whose last reserve was large and full, where the quick look should do."""
        self._look_at_groups = dialect.compile(
            select(*(dialect.first_at(queue, each, groups) for each in (IN_TURN, RESTING, EVENTS)))
        )
        claiming = InOneStatement if dialect.name == "postgresql" else InSteps
        self._claim = claiming(dialect, skip_locked=skip_locked)
        self._floors = Floors(dialect, look, long, skip_locked=skip_locked) if long else None

    @cached_property
    def _take_turns(self) -> Turns:
        return Turns(self._dialect)

    def reserve(
        self, session: Session, queue: str, limit: int, token: str, seconds: float, margin: float
    ) -> Reservation:
        reservation = self._reserve(session, queue, limit, token, seconds, margin)
        if session.in_transaction:  # Otherwise the one statement has listed them itself.
            cancelled = [(queue, job.id) for job in reservation.jobs if job.cancelled]
            self._cancellations.add(session, cancelled)
        return reservation

    def _reserve(
        self, session: Session, queue: str, limit: int, token: str, seconds: float, margin: float
    ) -> Reservation:
        params = {"queue_": queue, "limit": BATCH_JOBS, "token_": token, "lease": micros(seconds)}
        is_quick = queue in self._backlogged and not self._has_floors(queue)
        self._backlogged.discard(queue)
        look = self._quick_look if is_quick else self._look
        now, paused, grouped, ready, *later = self._first_times(session, params, look)
        if paused:
            return Reservation([], None)
        firsts = zip(BECOME_READY, later, strict=True)
        if due := {state: at for state, at in firsts if at is not None and at <= now}:
            for state, at in due.items():
                self._sweep(session, self._make_ready[state], {**params, "first_due": at})
            session.commit()
            self.put_back(queue, 0 if RUNNING in due else min(due.values()))
            now, _, grouped, ready, *later = self._first_times(session, params, look)

        params |= {"limit": limit, "lease_end": now + micros(seconds)}
        group_due = FOR_EVER if grouped is None else self._group_due(session, params)
        if group_due <= now:
            return self._take_turns(session, params, margin)
        rows = [] if ready is None else self._claim_first(session, params)
        jobs = reserved(params, rows)
        if len(jobs) == limit or sum(len(j.payload) + len(j.headers) for j in jobs) >= BATCH_BYTES:
            if len(jobs) >= MANY_JOBS:
                self._backlogged.add(queue)
            return Reservation(jobs, 0, waited(rows, now), now / 1e6)
        if is_quick:
            now, _, _, ready, *later = self._first_times(session, params, self._look)
        times = [at for at in (*later, group_due) if at is not None and at < FOR_EVER]
        waits = [max(at - now, 0) / 1e6 for at in times]
        # Others may have locked ready jobs that they will not take after all.
        if ready is not None:
            waits.append(seconds if jobs else 0.01)
        wait = min(waits, default=None)
        return (
            Reservation(jobs, wait, waited(rows, now), now / 1e6) if jobs else Reservation([], wait)
        )

    def reclaim(self, session: Session, queue: str, prefix: str, crashed: bool) -> int:
        params = {"queue_": queue, "limit": BATCH_JOBS, "prefix": prefix, "length": len(prefix)}
        return self._sweep(session, self._reclaim[crashed], params)

    def put_back(self, queue: str, at: int = 0) -> None:
        """Note that jobs have regained their old places, from `at` on, and that it is committed."""
        if self._floors:
            self._floors.lower(queue, at)

    def time_to_wait(self, session: Session, queue: str) -> float | None:
        """What a survey would say about one queue."""
        params = {"queue_": queue}
        now, _, grouped, *firsts = self._first_times(session, params, self._look)
        group_due = FOR_EVER if grouped is None else self._group_due(session, params)
        first = min(at for at in (*firsts, group_due) if at is not None)
        return None if first >= FOR_EVER else max(first - now, 0) / 1e6

    def _has_floors(self, queue: str) -> bool:
        return self._floors is not None and queue in self._floors

    def _first_times(self, session: Session, params: Params, look: Statement) -> Sequence[Any]:
        if self._floors:
            return self._floors.look(session, params, look)
        return session.rows(look, params)[0]

    def _claim_first(self, session: Session, params: Params) -> Rows:
        if self._floors and params["queue_"] in self._floors:
            return self._floors.claim(session, params)
        return self._claim(session, params)

    def _sweep(self, session: Session, sweep: InOrder, params: Params) -> int:
        session.begin()
        keys_and_groups = sweep(session, params)
        groups = {key_and_group.split(each)[1] for each in set(keys_and_groups)}
        self._events.returned(session, params["queue_"], groups)
        return len(keys_and_groups)

    def _group_due(self, session: Session, params: Params) -> int:
        (times,) = session.rows(self._look_at_groups, params)
        return min((at for at in times if at is not None), default=FOR_EVER)
