"""The rows of a queue's groups, which one reserve at a time may change."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import bindparam, select

from queuekit.contracts import BATCH_JOBS, grouping
from queuekit.contracts.grouping import Limits, Usage
from queuekit_sql import nudges
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.nudges import NOTHING, PUSHED, UNKNOWN, News
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Statement, inline, new
from queuekit_sql.tables import FOR_EVER, IN_TURN, LOCK, NUDGE, RESTING, micros
from queuekit_sql.traits import lane_of

_COLUMNS = ("id", "queue", "nice", "lane", "at", "state", "head", "spec", "usage")
_NUDGES_A_READ, _NUDGE_READS, _MOST_NEWS = 500, 40, 100_000
_UNUSED = Usage()
_decode_usage = msgspec.json.Decoder(Usage).decode


class Group(msgspec.Struct, gc=False):
    lane: int
    spec: str = ""
    limits: Limits | None = None
    nice: int = NOTHING
    """Of its first job, or more urgent than that."""
    ticket: int | None = None
    """Its place among the groups, while it takes turns."""
    usage: Usage = msgspec.field(default_factory=Usage)
    until: float = math.inf
    """While it rests: when to look at it again."""
    row: Sequence[Any] = ()
    """As it is stored, from `lane` on."""


class Groups:
    def __init__(self, dialect: Dialect) -> None:
        table = dialect.tables.groups
        row = table.c
        self._dialect = dialect
        self._create = Bulk(dialect, table)
        self._write = Bulk(dialect, table, _COLUMNS[2:])
        columns = [row[name] for name in _COLUMNS[3:]]
        chosen = dialect.keyed(table, row.id, "ids")
        by_id = dialect.by_id(select(*columns).where(chosen), table)
        self._by_id = dialect.compile(by_id)
        self._resting = dialect.compile(by_id.where(row.state + inline(0) == inline(RESTING)))
        self._lock = dialect.compile(by_id.with_for_update())
        self._delete = dialect.compile(dialect.by_id(table.delete().where(chosen), table))
        to_back = table.update().where(chosen).values(at=new("at"))
        self._to_back = dialect.compile(dialect.by_id(to_back, table))

        def first(columns: list[Any], state: int, *conditions: Any) -> Statement:
            in_queue = dialect.line_queue(row) == bindparam("queue_")
            query = select(*columns).where(in_queue, *conditions)
            query = query.where(row.state == inline(state)).order_by(row.nice, row.at, row.id)
            return dialect.compile(dialect.on_line(query.limit(dialect.limit), table))

        self._in_turn = first(columns, IN_TURN)
        self._due = first(columns, RESTING, row.nice == inline(0), row.at <= dialect.now)
        self._nudges = first([row.id, row.usage], NUDGE)
        self._failures = first([row.usage], NUDGE, row.lane > inline(0))

    def lock(self, session: Session, queue: str) -> tuple[Group, int]:
        """The jobs without a group, as a group, and the last ticket that was given out."""
        session.begin()
        self._dialect.keep_to_indexes(session)
        while not (rows := session.rows(self._lock, self._ids(queue, ["-"]))):
            self._create.rows(session, _COLUMNS, [_lock_row(queue, 0, 0)])
        return Group(0, nice=UNKNOWN, ticket=rows[0][1]), rows[0][0]

    def in_turn(self, session: Session, queue: str, limit: int) -> list[Group]:
        return list(map(_group, session.rows(self._in_turn, {"queue_": queue, "limit": limit})))

    def with_news(self, session: Session, queue: str, now: float) -> dict[int, Group]:
        """The groups that were nudged or have rested enough, with the news taken in."""
        rows = [*session.rows(self._due, {"queue_": queue, "limit": BATCH_JOBS})]
        all_news = self._take_news(session, queue)
        # A free slot, and no more, is news only to a group that rests.
        news = [each for each in all_news if each[1] != NOTHING or each[2]]
        changed = {lane_of(spec) for spec, _, _ in news}
        freed = {lane_of(spec) for spec, _, _ in all_news} - changed
        for statement, lanes in (self._by_id, changed), (self._resting, freed):
            if lanes:
                rows += session.rows(statement, self._ids(queue, map(_id, lanes)))
        groups = {row[0]: _group(row) for row in rows}
        for spec, nice, failures in news:
            lane = lane_of(spec)
            if (group := groups.get(lane)) is None:
                group = groups[lane] = Group(lane, spec, grouping.limits_of(spec))
            group.nice = min(group.nice, nice)
            if failures == PUSHED and spec != group.spec:
                group.spec, group.limits = spec, grouping.limits_of(spec)
                group.usage.holder = group.usage.holder if grouping.is_ordered(spec) else ""
            elif failures > 0 and group.limits:
                group.usage.failed(group.limits, failures, now)
        return groups

    def failing(self, session: Session, queue: str) -> set[int]:
        """The lanes with failures that have been reported since `with_news`."""
        rows = session.rows(self._failures, {"queue_": queue, "limit": _NUDGES_A_READ})
        news = (each for (text,) in rows for each in nudges.decode(text))
        return {lane_of(spec) for spec, _, failures in news if failures > 0}

    def save(
        self,
        session: Session,
        queue: str,
        groups: Iterable[Group],
        plain: Group,
        ticket: int,
        *,
        crowded: bool,
    ) -> None:
        """A group with no ticket, no jobs and nothing to remember is forgotten.

        In a crowd, those that only go to the back share the last ticket, which is a cheaper write.
        """
        rows = [_lock_row(queue, ticket, plain.ticket or 0)]
        forgotten, to_back = [], []
        for group in groups:
            if group.ticket is not None:
                state, nice, at = IN_TURN, group.nice, group.ticket
            elif group.nice != NOTHING or group.until < math.inf or group.usage.holder:
                state, nice = RESTING, 0
                at = FOR_EVER if group.until == math.inf else micros(group.until) + 1
            else:
                forgotten += [_id(group.lane)] if group.row else []
                continue
            usage = None if group.usage == _UNUSED else msgspec.json.encode(group.usage).decode()
            row = group.lane, at, state, group.nice, group.spec, usage
            if crowded and state == IN_TURN and row[2:] == group.row[2:] and at != group.row[1]:
                to_back.append(_id(group.lane))
            elif row != group.row:
                rows.append((_id(group.lane), queue, nice, *row))
        self._write.rows(session, _COLUMNS, rows)
        if to_back:
            session.count(self._to_back, {**self._ids(queue, to_back), "at_": ticket})
        if forgotten:
            session.count(self._delete, self._ids(queue, forgotten))

    def _take_news(self, session: Session, queue: str) -> list[News]:
        news: list[News] = []
        for _ in range(_NUDGE_READS):
            rows = session.rows(self._nudges, {"queue_": queue, "limit": _NUDGES_A_READ})
            taken = []
            for id, text in rows:
                if len(news) < _MOST_NEWS:
                    news += nudges.decode(text)
                    taken.append(id)
            if taken:
                session.count(self._delete, self._ids(queue, taken))
            if len(taken) < _NUDGES_A_READ:
                break
        return news

    def _ids(self, queue: str, ids: Iterable[str]) -> Params:
        return {"queue_": queue, "ids": self._dialect.words(ids)}


_id = "{:x}".format


def _lock_row(queue: str, last_ticket: int, plain_ticket: int) -> tuple[Any, ...]:
    return "-", queue, 0, last_ticket, plain_ticket, LOCK, 0, "", None


def _group(row: Sequence[Any]) -> Group:
    lane, at, state, head, spec, usage = row
    ticket, usage = at if state == IN_TURN else None, _decode_usage(usage) if usage else Usage()
    return Group(lane, spec, grouping.limits_of(spec), head, ticket, usage, math.inf, row)
