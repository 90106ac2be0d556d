"""A reserve in a queue with groups: they take turns, as far as their limits allow."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from typing import Any

from sqlalchemy import bindparam, func, select

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Reservation, flow
from queuekit_sql.changes import ById, in_state
from queuekit_sql.claiming import details, lease, reserved
from queuekit_sql.database import Session
from queuekit_sql.dialects import Dialect
from queuekit_sql.groups import Group, Groups
from queuekit_sql.nudges import NOTHING, UNKNOWN
from queuekit_sql.statement import Params, inline
from queuekit_sql.tables import DELAYED, READY, RUNNING

_FULL = 1 << 62


class Turns:
    """The statements. A `_Reserve` runs them."""

    def __init__(self, dialect: Dialect) -> None:
        job = dialect.tables.jobs.c
        self.dialect = dialect
        self.groups = Groups(dialect)
        self.clock = dialect.compile(select(dialect.now))
        self.firsts = dialect.firsts()
        self.lease = ById(dialect, lease(dialect), in_state(dialect, READY))
        running: Any = select(job.home, func.count()).where(
            job.lane == inline(0), in_state(dialect, RUNNING)
        )
        self.running = dialect.compile(dialect.on_line(running.group_by(job.home)))
        chosen = dialect.among(job.id, "ids") & (job.queue == bindparam("queue_"))
        retrying = (job.state == inline(DELAYED)) & (job.at != job.ready_at)
        holding = select(job.id, job.home).where(chosen, retrying | (job.state == inline(RUNNING)))
        self.holding = dialect.compile(dialect.by_id(holding))
        self.read = dialect.compile(dialect.by_id(select(*details(job)).where(chosen)))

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
        self._waiting: list[tuple[int, int, Group]] = []
        self._changed: dict[int, Group] = {}
        self._ids: list[str] = []
        self._room = BATCH_BYTES
        self._waited = 0.0

    def run(self) -> Reservation:
        sql, session, queue = self._sql, self._session, self._queue
        self._changed = sql.groups.with_news(session, queue, self._now)
        page = sql.groups.in_turn(session, queue, self._limit)
        # Groups beyond the page are not known here, and must not be passed over.
        horizon = (page[-1].nice, page[-1].ticket) if len(page) == self._limit else (NOTHING,)
        self._groups = [*(g for g in page if g.lane not in self._changed), *self._changed.values()]
        for group in (self._plain, *self._groups):
            self._line_up(group)
        for _ in range(flow.MOST_ROUNDS):
            if len(self._ids) == self._limit or self._room <= 0 or not self._round(horizon):
                break
        self._changed.pop(0, None)
        sql.groups.save(session, queue, list(self._changed.values()), self._plain, self._ticket)
        jobs = {row[0]: reserved(self._params, row) for row in self._by_id(sql.read, self._ids)}
        # The next reserve finds out cheaply whether there are more.
        return Reservation([jobs[id] for id in self._ids], 0, self._waited)

    def _round(self, horizon: tuple[Any, ...]) -> bool:
        waiting, left = self._waiting, self._limit - len(self._ids)
        level = waiting[0][0] if waiting else NOTHING
        most = BATCH_JOBS if level == UNKNOWN else min(left, flow.GROUPS_A_ROUND)
        groups: list[Group] = []
        while waiting and waiting[0][0] == level and len(groups) < most:
            if level != UNKNOWN and waiting[0][:2] > horizon:
                break
            groups.append(heapq.heappop(waiting)[2])
        if not groups:
            return False
        each = 0 if level == UNKNOWN else left // len(groups)
        wanted = {group.lane: int(min(each, self._allowance(group))) for group in groups}
        lines = defaultdict(list)
        for lane, *job in self._sql.firsts(
            self._session, self._queue, wanted, max(wanted.values()) + 1
        ):
            lines[lane].append(job)
        ids = [id for g in groups for id in self._take(g, sorted(lines[g.lane]), wanted[g.lane])]
        leased = set(self._sql.lease(self._session, ids, self._params)) if ids else set()
        self._ids += [id for id in ids if id in leased]
        return True

    def _take(self, group: Group, line: list[Any], most: int) -> list[str]:
        ids = []
        for _, _, id, size in takewhile(lambda job: job[0] <= group.nice, line[:most]):
            if self._room > 0:
                ids.append(id)
                self._room -= size
        if ids:
            self._waited = max(self._waited, self._now - line[0][1] / 1e6)
            group.ticket = self._next_ticket()
            if limits := flow.limits_of(group.spec):
                group.usage.started(limits, ids, self._now)
            if limits and (limits.concurrency or limits.errors):
                self._busy[group.lane] += len(ids)
        group.nice = line[len(ids)][0] if len(line) > len(ids) else NOTHING
        self._changed[group.lane] = group
        self._line_up(group)
        return ids

    def _line_up(self, group: Group) -> None:
        """Among those that wait for a turn, or else at rest."""
        if self._allowance(group) and group.nice != NOTHING:
            if group.ticket is None:
                group.ticket = self._next_ticket()
            heapq.heappush(self._waiting, (group.nice, group.ticket, group))
        elif group is not self._plain:
            group.ticket = None
            self._changed[group.lane] = group
            if group.nice == NOTHING:
                group.until = group.usage.forgotten_at() or math.inf

    def _allowance(self, group: Group) -> float:
        if not (limits := flow.limits_of(group.spec)):
            return math.inf
        busy = self._busy[group.lane] if limits.concurrency or limits.errors else 0
        count, group.until = group.usage.allowance(limits, busy, self._now)
        return count

    @cached_property
    def _busy(self) -> Counter[int]:
        """The slots in use, by lane. An ordered job keeps its slot while it waits for a retry."""
        busy = Counter(self._session.mapping(self._sql.running, self._params))
        ordered = [group for group in self._groups if group.usage.holder]
        homes = dict(self._by_id(self._sql.holding, [group.usage.holder for group in ordered]))
        for group in ordered:
            if homes.get(group.usage.holder) == group.lane:
                busy[group.lane] += 1
            else:
                group.usage.holder = ""
        limits = (flow.limits_of(group.spec) for group in self._groups)
        if any(each and each.errors for each in limits):
            # A failure since the news was read has freed its slot, but is not counted yet.
            busy.update(dict.fromkeys(self._sql.groups.failing(self._session, self._queue), _FULL))
        return busy

    def _next_ticket(self) -> int:
        self._ticket += 1
        return self._ticket

    def _by_id(self, statement: Any, ids: Iterable[str]) -> Any:
        params = {"queue_": self._queue, "ids": self._sql.dialect.words(ids)}
        return self._session.rows(statement, params) if ids else []
