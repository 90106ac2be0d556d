"""A reserve in a queue with groups: they take turns, as far as their limits allow."""

from collections import defaultdict
from typing import Any

from sqlalchemy import func, select

from queuekit.contracts import BATCH_JOBS, Reservation, grouping
from queuekit.contracts.scheduling import NOTHING, Scheduler
from queuekit_sql.by_order import in_range
from queuekit_sql.claiming import Chosen, reserved, waited
from queuekit_sql.dialects import Dialect
from queuekit_sql.groups import Group, Groups
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline
from queuekit_sql.states import DELAYED, RUNNING
from queuekit_sql.tables import micros

_FULL = 1 << 62


class Turns:
    """Holds the statements, which a `_Reserve` runs."""

    def __init__(self, dialect: Dialect) -> None:
        jobs = dialect.tables.jobs
        job = jobs.c
        self.dialect = dialect
        self.groups = Groups(dialect)
        self.firsts = dialect.firsts()
        self.lease = Chosen(dialect)
        running: Any = select(job.group_hash, func.count()).where(in_range(dialect, RUNNING))
        self.running = dialect.compile(dialect.by_order(running.group_by(job.group_hash)))
        state = job.state + inline(0)  # The sum keeps the planner off the secondary index.
        retrying = (state == inline(DELAYED)) & (job.at != job.ready_at)
        holding = select(job.id, job.group_hash).where(
            dialect.keyed(jobs, job.id, "ids"), retrying | (state == inline(RUNNING))
        )
        self.holding = dialect.compile(dialect.by_id(holding))
        self.needed: dict[str, int] = {}
        """By queue, a guess at how many groups it takes to fill a reserve."""

    def __call__(self, session: Session, params: Params, margin: float) -> Reservation:
        return _Reserve(self, session, params).run(margin)


class _Reserve:
    """One reserve. It reads the events, then counts the slots in use, then reads the ready jobs.
    So a concurrent change is either seen by a later read, or leaves an event for the next reserve.
    """

    def __init__(self, sql: Turns, session: Session, params: Params) -> None:
        self._sql, self._session = sql, session
        self._queue, self._limit = params["queue_"], params["limit"]
        self._plain, self._last_turn = sql.groups.lock(session, self._queue)
        now = sql.dialect.read_clock(session)  # It may have waited for the lock.
        self._now, self._params = now / 1e6, {**params, "lease_end": now + params["lease"]}
        self._changed = sql.groups.with_events(session, self._queue, self._now)
        self._leased: list[Any] = []

        size = min(
            self._limit, max(sql.needed.get(self._queue, BATCH_JOBS), grouping.GROUPS_A_ROUND)
        )
        page = sql.groups.in_turn(session, self._queue, size)
        # Groups beyond the page are not known here, and must not be passed over.
        self._horizon = (page[-1].rank, page[-1].turn or 0) if len(page) == size else (NOTHING,)
        self._many_groups = len(page) == size >= grouping.GROUPS_A_ROUND
        unchanged = (group for group in page if group.number not in self._changed)
        self._groups = [*unchanged, *self._changed.values()]

    def run(self, margin: float) -> Reservation:
        many = self._many_groups
        scheduler: Scheduler[Group] = Scheduler(
            self._now,
            self._last_turn,
            self._count_busy,
            self._horizon,
            many_groups=many,
            margin=margin,
        )
        for group in (self._plain, *self._groups):
            scheduler.add(group)
        for _ in range(grouping.MOST_ROUNDS):
            if not (shares := scheduler.share_out(self._limit - len(self._leased))):
                break
            self._lease(scheduler, shares)
        filled = len(self._leased) == self._limit
        self._sql.needed[self._queue] = scheduler.turns_taken if filled else BATCH_JOBS
        changed = self._changed | scheduler.changed
        changed.pop(0, None)
        state = changed.values(), self._plain, scheduler.last_turn
        self._sql.groups.save(self._session, self._queue, *state, many_groups=many)
        # The next reserve finds out cheaply whether there are more.
        jobs = reserved(self._params, self._leased)
        for job in jobs if scheduler.counted_until else ():
            job.counted_until = scheduler.counted_until.get(job.id, 0)
        if not jobs:
            return Reservation([], 0)
        return Reservation(jobs, 0, waited(self._leased, micros(self._now)), self._now)

    def _lease(self, scheduler: Scheduler[Group], shares: list[tuple[Group, int]]) -> None:
        """Read the first ready jobs of each group, and lease those that the scheduler takes."""
        most = max(share for _, share in shares)
        hashes = [group.number for group, _ in shares]
        ready = defaultdict(list)
        for row in self._sql.firsts(self._session, self._queue, hashes, most + 1):
            ready[row[0]].append(row)
        ids = []
        for group, share in shares:
            rows: list[Any] = sorted(ready[group.number])
            ids += scheduler.take(group, rows, share)
        self._leased += self._sql.lease(self._session, ids, self._params)

    def _count_busy(self) -> dict[int, int]:
        """The slots in use, by group. An ordered job keeps its slot while it waits for a retry."""
        sql, session = self._sql, self._session
        busy = defaultdict(int, session.mapping(sql.running, self._params))
        if ordered := [group for group in self._groups if group.usage.holder]:
            ids = sql.dialect.words(group.usage.holder for group in ordered)
            hashes = session.mapping(sql.holding, {"queue_": self._queue, "ids": ids})
            for group in ordered:
                if hashes.get(group.usage.holder) == group.number:
                    busy[group.number] += 1
                else:
                    group.usage.holder = ""
        if any(group.limits and group.limits.errors for group in self._groups):
            # A failure since the events were read has freed its slot, but is not counted yet.
            busy |= dict.fromkeys(sql.groups.failing(session, self._queue), _FULL)
        return busy
