"""A reserve in a queue with groups: they take turns, as far as their limits allow."""

import heapq
import math
from collections import defaultdict
from functools import cached_property
from typing import Any

from sqlalchemy import func, select

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Reservation, Reserved, grouping
from queuekit_sql.changes import in_line
from queuekit_sql.claiming import Chosen
from queuekit_sql.dialects import Dialect
from queuekit_sql.groups import Group, Groups
from queuekit_sql.nudges import NOTHING, UNKNOWN
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline
from queuekit_sql.tables import DELAYED, RUNNING

_FULL = 1 << 62


class Turns:
    """The statements. A `_Reserve` runs them."""

    def __init__(self, dialect: Dialect) -> None:
        jobs = dialect.tables.jobs
        job = jobs.c
        self.dialect = dialect
        self.groups = Groups(dialect)
        self.clock = dialect.compile(select(dialect.now))
        self.firsts = dialect.firsts()
        self.lease = Chosen(dialect)
        running: Any = select(job.home, func.count()).where(in_line(dialect, RUNNING))
        self.running = dialect.compile(dialect.on_line(running.group_by(job.home)))
        state = job.state + inline(0)  # as in `Chosen`
        retrying = (state == inline(DELAYED)) & (job.at != job.ready_at)
        holding = select(job.id, job.home).where(
            dialect.keyed(jobs, job.id, "ids"), retrying | (state == inline(RUNNING))
        )
        self.holding = dialect.compile(dialect.by_id(holding))
        self.needed: dict[str, int] = {}
        """By queue, a guess at how many groups it takes to fill a reserve."""

    def __call__(self, session: Session, params: Params) -> Reservation:
        return _Reserve(self, session, params).run()


class _Reserve:
    """News is read before slots are counted, and slots before lines. Whatever changes in between
    is therefore seen by the later read, or comes with a nudge for the next reserve."""

    def __init__(self, sql: Turns, session: Session, params: Params) -> None:
        self._sql, self._session, self._params = sql, session, params
        self._queue, self._limit = params["queue_"], params["limit"]
        self._plain, self._ticket = sql.groups.lock(session, self._queue)
        self._now = session.rows(sql.clock)[0][0] / 1e6
        self._waiting: list[tuple[int, int, int, float, Group]] = []
        self._changed = sql.groups.with_news(session, self._queue, self._now)
        self._jobs: list[Reserved] = []
        self._room = BATCH_BYTES
        self._turns = 0
        self._waited = 0.0

        size = min(
            self._limit, max(sql.needed.get(self._queue, BATCH_JOBS), grouping.GROUPS_A_ROUND)
        )
        page = sql.groups.in_turn(session, self._queue, size)
        # Groups beyond the page are not known here, and must not be passed over.
        self._horizon = (page[-1].nice, page[-1].ticket) if len(page) == size else (NOTHING,)
        self._crowded = len(page) == size >= grouping.GROUPS_A_ROUND
        self._groups = [*(g for g in page if g.lane not in self._changed), *self._changed.values()]

    def run(self) -> Reservation:
        for group in (self._plain, *self._groups):
            self._line_up(group)
        for _ in range(grouping.MOST_ROUNDS):
            if len(self._jobs) == self._limit or self._room <= 0 or not self._round():
                break
        filled = len(self._jobs) == self._limit
        self._sql.needed[self._queue] = self._turns if filled else BATCH_JOBS
        self._changed.pop(0, None)
        state = self._changed.values(), self._plain, self._ticket
        self._sql.groups.save(self._session, self._queue, *state, crowded=self._crowded)
        # The next reserve finds out cheaply whether there are more.
        return Reservation(self._jobs, 0, self._waited)

    def _round(self) -> bool:
        if not (shares := self._share_out()):
            return False
        most = max(count for _, count in shares)
        lanes = [group.lane for group, _ in shares]
        lines = defaultdict(list)
        for row in self._sql.firsts(self._session, self._queue, lanes, most + 1):
            lines[row[0]].append(row)
        ids = [id for g, count in shares for id in self._take(g, sorted(lines[g.lane]), count)]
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

    def _take(self, group: Group, line: list[Any], most: int) -> list[str]:
        ids = []
        for _, nice, _, id, size in line[:most]:
            if nice > group.nice or self._room <= 0:
                break
            ids.append(id)
            self._room -= size
        group.nice = line[len(ids)][1] if len(line) > len(ids) else NOTHING
        self._changed[group.lane] = group
        if ids:
            self._turns += 1
            self._waited = max(self._waited, self._now - line[0][2] / 1e6)
            group.ticket = self._next_ticket()
            if limits := group.limits:
                group.usage.started(limits, ids, self._now)
                if limits.concurrency or limits.errors:
                    self._busy[group.lane] += len(ids)
            # By its next turn, a group in a crowd has most likely a free slot again.
            if self._crowded and group.lane and self._horizon[0] <= group.nice < NOTHING:
                return ids
        self._line_up(group)
        return ids

    def _line_up(self, group: Group) -> None:
        """Among those that wait for a turn, or else at rest."""
        allowed = math.inf
        if limits := group.limits:
            busy = self._busy[group.lane] if limits.concurrency or limits.errors else 0
            allowed, group.until = group.usage.allowance(limits, busy, self._now)
        if allowed and group.nice != NOTHING:
            if group.ticket is None:
                group.ticket = self._next_ticket()
            heapq.heappush(self._waiting, (group.nice, group.ticket, group.lane, allowed, group))
        elif group is not self._plain:
            group.ticket = None
            self._changed[group.lane] = group
            if group.nice == NOTHING:
                group.until = group.usage.forgotten_at() or math.inf

    @cached_property
    def _busy(self) -> dict[int, int]:
        """The slots in use, by lane. An ordered job keeps its slot while it waits for a retry."""
        sql, session = self._sql, self._session
        busy = defaultdict(int, session.mapping(sql.running, self._params))
        if ordered := [group for group in self._groups if group.usage.holder]:
            ids = sql.dialect.words(group.usage.holder for group in ordered)
            homes = session.mapping(sql.holding, {"queue_": self._queue, "ids": ids})
            for group in ordered:
                if homes.get(group.usage.holder) == group.lane:
                    busy[group.lane] += 1
                else:
                    group.usage.holder = ""
        if any(group.limits and group.limits.errors for group in self._groups):
            # A failure since the news was read has freed its slot, but is not counted yet.
            busy |= dict.fromkeys(sql.groups.failing(session, self._queue), _FULL)
        return busy

    def _next_ticket(self) -> int:
        self._ticket += 1
        return self._ticket
