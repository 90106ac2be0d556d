"""A reserve in a queue with groups: they take turns, as far as their limits allow."""

import heapq
import math
from collections import defaultdict
from functools import cached_property
from typing import Any

from sqlalchemy import func, select

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Reservation, Reserved, grouping
from queuekit_sql.changes import in_range
from queuekit_sql.claiming import Chosen
from queuekit_sql.dialects import Dialect
from queuekit_sql.group_events import NOTHING, UNKNOWN
from queuekit_sql.groups import Group, Groups
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline
from queuekit_sql.tables import DELAYED, RUNNING

_FULL = 1 << 62


class Turns:
    """Holds the statements, which a `_Reserve` runs."""

    def __init__(self, dialect: Dialect) -> None:
        jobs = dialect.tables.jobs
        job = jobs.c
        self.dialect = dialect
        self.groups = Groups(dialect)
        self.clock = dialect.compile(select(dialect.now))
        self.firsts = dialect.firsts()
        self.lease = Chosen(dialect)
        running: Any = select(job.group_hash, func.count()).where(in_range(dialect, RUNNING))
        self.running = dialect.compile(dialect.by_order(running.group_by(job.group_hash)))
        state = job.state + inline(0)  # as in `Chosen`
        retrying = (state == inline(DELAYED)) & (job.at != job.ready_at)
        holding = select(job.id, job.group_hash).where(
            dialect.keyed(jobs, job.id, "ids"), retrying | (state == inline(RUNNING))
        )
        self.holding = dialect.compile(dialect.by_id(holding))
        self.needed: dict[str, int] = {}
        """By queue, a guess at how many groups it takes to fill a reserve."""

    def __call__(self, session: Session, params: Params) -> Reservation:
        return _Reserve(self, session, params).run()


class _Reserve:
    """One reserve. It reads the events, then counts the slots in use, then reads the ready jobs.
    So a concurrent change is either seen by a later read, or leaves an event for the next reserve.
    """

    def __init__(self, sql: Turns, session: Session, params: Params) -> None:
        self._sql, self._session, self._params = sql, session, params
        self._queue, self._limit = params["queue_"], params["limit"]
        self._plain, self._turn = sql.groups.lock(session, self._queue)
        self._now = session.rows(sql.clock)[0][0] / 1e6
        self._waiting: list[tuple[int, int, int, float, Group]] = []
        self._changed = sql.groups.with_events(session, self._queue, self._now)
        self._jobs: list[Reserved] = []
        self._room = BATCH_BYTES
        self._turns = 0
        self._waited = 0.0

        size = min(
            self._limit, max(sql.needed.get(self._queue, BATCH_JOBS), grouping.GROUPS_A_ROUND)
        )
        page = sql.groups.in_turn(session, self._queue, size)
        # Groups beyond the page are not known here, and must not be passed over.
        self._horizon = (page[-1].rank, page[-1].turn) if len(page) == size else (NOTHING,)
        self._many_groups = len(page) == size >= grouping.GROUPS_A_ROUND
        self._groups = [*(g for g in page if g.hash not in self._changed), *self._changed.values()]

    def run(self) -> Reservation:
        for group in (self._plain, *self._groups):
            self._enqueue(group)
        for _ in range(grouping.MOST_ROUNDS):
            if len(self._jobs) == self._limit or self._room <= 0 or not self._round():
                break
        filled = len(self._jobs) == self._limit
        self._sql.needed[self._queue] = self._turns if filled else BATCH_JOBS
        self._changed.pop(0, None)
        state = self._changed.values(), self._plain, self._turn
        self._sql.groups.save(self._session, self._queue, *state, many_groups=self._many_groups)
        # The next reserve finds out cheaply whether there are more.
        return Reservation(self._jobs, 0, self._waited)

    def _round(self) -> bool:
        if not (shares := self._share_out()):
            return False
        most = max(count for _, count in shares)
        hashes = [group.hash for group, _ in shares]
        ready = defaultdict(list)
        for row in self._sql.firsts(self._session, self._queue, hashes, most + 1):
            ready[row[0]].append(row)
        ids = [id for g, count in shares for id in self._take(g, sorted(ready[g.hash]), count)]
        self._jobs += self._sql.lease(self._session, ids, self._params)
        return True

    def _share_out(self) -> list[tuple[Group, int]]:
        """The groups of a round, and what each may take. One of unknown urgency is only read."""
        waiting, left = self._waiting, self._limit - len(self._jobs)
        level = waiting[0][0] if waiting else NOTHING

        def pop() -> tuple[Group, float] | None:
            if not waiting or waiting[0][0] != level:
                return None
            if level != UNKNOWN and waiting[0][:2] > self._horizon:
                return None
            _, _, _, allowed, group = heapq.heappop(waiting)
            return group, allowed

        first: list[tuple[Group, float]] = []
        most = BATCH_JOBS if level == UNKNOWN else min(left, grouping.GROUPS_A_ROUND)
        while len(first) < most and (found := pop()):
            first.append(found)
        each = 0 if level == UNKNOWN or not first else left // len(first)
        shares = [(group, int(min(each, allowed))) for group, allowed in first]
        left -= sum(count for _, count in shares)
        while left > 0 and each and (found := pop()):  # what limits have left over
            shares.append((found[0], int(min(each, found[1], left))))
            left -= shares[-1][1]
        return shares

    def _take(self, group: Group, jobs: list[Any], most: int) -> list[str]:
        ids = []
        for _, rank, _, id, size in jobs[:most]:
            if rank > group.rank or self._room <= 0:
                break
            ids.append(id)
            self._room -= size
        group.rank = jobs[len(ids)][1] if len(jobs) > len(ids) else NOTHING
        self._changed[group.hash] = group
        if ids:
            self._turns += 1
            self._waited = max(self._waited, self._now - jobs[0][2] / 1e6)
            group.turn = self._next_turn()
            if limits := group.limits:
                group.usage.started(limits, ids, self._now)
                if limits.concurrency or limits.errors:
                    self._busy[group.hash] += len(ids)
            # By its next turn, one group among many most likely has a free slot again.
            if self._many_groups and group.hash and self._horizon[0] <= group.rank < NOTHING:
                return ids
        self._enqueue(group)
        return ids

    def _enqueue(self, group: Group) -> None:
        """Put the group among those that wait for a turn, or let it rest if it may start no job."""
        allowed = math.inf
        if limits := group.limits:
            busy = self._busy[group.hash] if limits.concurrency or limits.errors else 0
            allowed, group.until = group.usage.allowance(limits, busy, self._now)
        if allowed and group.rank != NOTHING:
            if group.turn is None:
                group.turn = self._next_turn()
            heapq.heappush(self._waiting, (group.rank, group.turn, group.hash, allowed, group))
        elif group is not self._plain:
            group.turn = None
            self._changed[group.hash] = group
            if group.rank == NOTHING:
                group.until = group.usage.forgotten_at() or math.inf

    @cached_property
    def _busy(self) -> dict[int, int]:
        """The slots in use, by group. An ordered job keeps its slot while it waits for a retry."""
        sql, session = self._sql, self._session
        busy = defaultdict(int, session.mapping(sql.running, self._params))
        if ordered := [group for group in self._groups if group.usage.holder]:
            ids = sql.dialect.words(group.usage.holder for group in ordered)
            hashes = session.mapping(sql.holding, {"queue_": self._queue, "ids": ids})
            for group in ordered:
                if hashes.get(group.usage.holder) == group.hash:
                    busy[group.hash] += 1
                else:
                    group.usage.holder = ""
        if any(group.limits and group.limits.errors for group in self._groups):
            # A failure since the events were read has freed its slot, but is not counted yet.
            busy |= dict.fromkeys(sql.groups.failing(session, self._queue), _FULL)
        return busy

    def _next_turn(self) -> int:
        self._turn += 1
        return self._turn
