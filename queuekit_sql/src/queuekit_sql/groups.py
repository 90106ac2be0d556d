"""The rows of a queue's groups, which one reserve at a time may change."""

import math
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import bindparam, select

from queuekit.contracts import BATCH_JOBS, flow
from queuekit.contracts.flow import Usage
from queuekit_sql.bulk import Bulk
from queuekit_sql.database import Session
from queuekit_sql.dialects import Dialect
from queuekit_sql.nudges import NOTHING, PUSHED, UNKNOWN
from queuekit_sql.statement import Params, Statement, inline
from queuekit_sql.tables import FOR_EVER, IN_TURN, LOCK, NUDGE, RESTING, micros
from queuekit_sql.traits import lane_of

_COLUMNS = ("id", "queue", "state", "nice", "at", "lane", "spec", "usage", "head")
_MOST_NUDGES, _NUDGE_READS = 5000, 4
_UNUSED = Usage()
_decode_usage = msgspec.json.Decoder(Usage).decode


@dataclass(slots=True)
class Group:
    lane: int
    spec: str = ""
    nice: int = NOTHING
    """Of its first job, or more urgent than that."""
    ticket: int | None = None
    """Its place among the groups, while it takes turns."""
    usage: Usage = field(default_factory=Usage)
    until: float = math.inf
    """While it rests: when to look at it again."""
    stored: bool = False


class Groups:
    def __init__(self, dialect: Dialect) -> None:
        table = dialect.tables.groups
        row = table.c
        self._dialect = dialect
        self._create = Bulk(dialect, table)
        self._write = Bulk(dialect, table, _COLUMNS[2:])
        columns = [row[name] for name in _COLUMNS if name != "queue"]
        chosen = dialect.among(row.id, "ids") & (row.queue == bindparam("queue_"))
        by_id = dialect.by_id(select(*columns).where(chosen), table)
        self._by_id = dialect.compile(by_id)
        self._lock = dialect.compile(by_id.with_for_update())
        self._delete = dialect.compile(dialect.by_id(table.delete().where(chosen), table))

        def first(state: int, *conditions: Any) -> Statement:
            query = select(*columns).where(row.queue == bindparam("queue_"), *conditions)
            query = query.where(row.state == inline(state)).order_by(row.nice, row.at, row.id)
            return dialect.compile(dialect.on_line(query.limit(dialect.limit), table))

        self._in_turn, self._nudges = first(IN_TURN), first(NUDGE)
        self._failures = first(NUDGE, row.lane > inline(0))
        self._due = first(RESTING, row.nice == inline(0), row.at <= dialect.now)

    def lock(self, session: Session, queue: str) -> tuple[Group, int]:
        """The jobs without a group, as a group, and the last ticket that was given out."""
        session.begin()
        while not (rows := session.rows(self._lock, self._ids(queue, ["-"]))):
            self._create.rows(session, _COLUMNS, [("-", queue, LOCK, 0, 0, 0, "", None, 0)])
        return Group(0, nice=UNKNOWN, ticket=rows[0][3]), rows[0][4]

    def in_turn(self, session: Session, queue: str, limit: int) -> list[Group]:
        return [
            _group(row) for row in session.rows(self._in_turn, {"queue_": queue, "limit": limit})
        ]

    def with_news(self, session: Session, queue: str, now: float) -> dict[int, Group]:
        """The groups that were nudged or have rested enough, with the news taken in."""
        due = session.rows(self._due, {"queue_": queue, "limit": BATCH_JOBS})
        groups = {group.lane: group for group in map(_group, due)}
        nudges = sorted(self._take_nudges(session, queue))
        lanes = {lane_of(spec) for *_, spec, _, _ in nudges} - groups.keys()
        if lanes:
            rows = session.rows(self._by_id, self._ids(queue, [f"{lane:x}" for lane in lanes]))
            groups |= {group.lane: group for group in map(_group, rows)}
        for _, _, nice, _, failures, spec, _, _ in nudges:
            lane = lane_of(spec)
            group = groups.get(lane) or groups.setdefault(lane, Group(lane, spec))
            group.nice = min(group.nice, nice)
            if failures == PUSHED:
                group.spec = spec
                group.usage.holder = group.usage.holder if flow.is_ordered(spec) else ""
            elif limits := flow.limits_of(group.spec):
                group.usage.failed(limits, failures, now)
        return groups

    def failing(self, session: Session, queue: str) -> set[int]:
        """The lanes with failures that have been reported since `with_news`."""
        rows = session.rows(self._failures, {"queue_": queue, "limit": _MOST_NUDGES})
        return {lane_of(spec) for *_, spec, _, _ in rows}

    def save(
        self, session: Session, queue: str, groups: list[Group], plain: Group, ticket: int
    ) -> None:
        """A group with no ticket, no jobs and nothing to remember is forgotten."""
        rows: list[tuple[Any, ...]] = [("-", queue, LOCK, 0, plain.ticket, ticket, "", None, 0)]
        forgotten = []
        for group in groups:
            id = f"{group.lane:x}"
            if group.ticket is not None:
                place = IN_TURN, group.nice, group.ticket
            elif group.nice != NOTHING or group.until < math.inf or group.usage.holder:
                place = RESTING, 0, FOR_EVER if group.until == math.inf else micros(group.until) + 1
            else:
                forgotten += [id] * group.stored
                continue
            usage = None if group.usage == _UNUSED else msgspec.json.encode(group.usage).decode()
            rows.append((id, queue, *place, group.lane, group.spec, usage, group.nice))
        self._write.rows(session, _COLUMNS, rows)
        if forgotten:
            session.count(self._delete, self._ids(queue, forgotten))

    def _take_nudges(self, session: Session, queue: str) -> list[tuple[Any, ...]]:
        nudges: list[tuple[Any, ...]] = []
        for _ in range(_NUDGE_READS):
            rows = session.rows(self._nudges, {"queue_": queue, "limit": _MOST_NUDGES})
            if rows:
                session.count(self._delete, self._ids(queue, [row[0] for row in rows]))
            nudges += map(tuple, rows)
            if len(rows) < _MOST_NUDGES:
                break
        return nudges

    def _ids(self, queue: str, ids: list[str]) -> Params:
        return {"queue_": queue, "ids": self._dialect.words(ids)}


def _group(row: Any) -> Group:
    _, state, _, at, lane, spec, usage, head = row
    usage = _decode_usage(usage) if usage else Usage()
    return Group(lane, spec, head, at if state == IN_TURN else None, usage, stored=True)
