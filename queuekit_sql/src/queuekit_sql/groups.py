"""The rows of a queue's groups, which one reserve at a time may change."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple
from sqlalchemy import bindparam, select

from queuekit.contracts import BATCH_JOBS, grouping, scheduling
from queuekit.contracts.grouping import Usage
from queuekit.contracts.scheduling import NOTHING, UNKNOWN
from queuekit_sql import group_events
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.group_events import PUSHED, GroupEvent
from queuekit_sql.key_and_group import hash_of
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Statement, inline, new
from queuekit_sql.tables import EVENTS, FOR_EVER, IN_TURN, LOCK, RESTING, micros

_COLUMNS = ("id", "queue", "rank", "group_hash", "at", "state", "first_rank", "spec", "usage")
_ROWS_A_READ, _MOST_READS, _MOST_EVENTS = 500, 40, 100_000
_UNUSED = Usage()
_decode_usage = msgspec.json.Decoder(Usage).decode


class Group(scheduling.Group, gc=False):
    """Its `number` is the `group_hash` of its rows."""

    spec: str = ""
    row: Sequence[Any] = ()
    """As it is stored, from `group_hash` on."""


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
            in_queue = dialect.indexed_queue(row) == bindparam("queue_")
            query = select(*columns).where(in_queue, *conditions)
            query = query.where(row.state == inline(state)).order_by(row.rank, row.at, row.id)
            return dialect.compile(dialect.by_order(query.limit(dialect.limit), table))

        self._in_turn = first(columns, IN_TURN)
        self._due = first(columns, RESTING, row.rank == inline(0), row.at <= dialect.now)
        self._events = first([row.id, row.usage], EVENTS)
        self._failures = first([row.usage], EVENTS, row.group_hash > inline(0))

    def lock(self, session: Session, queue: str) -> tuple[Group, int]:
        """Lock the queue's groups. Returns the jobs without a group, as if they were one group,
        and the last turn that was given out."""
        session.begin()
        self._dialect.keep_to_indexes(session)
        while not (rows := session.rows(self._lock, self._ids(queue, ["-"]))):
            self._create.rows(session, _COLUMNS, [_lock_row(queue, 0, 0)])
        return Group(0, rank=UNKNOWN, turn=rows[0][1]), rows[0][0]

    def in_turn(self, session: Session, queue: str, limit: int) -> list[Group]:
        return list(map(_group, session.rows(self._in_turn, {"queue_": queue, "limit": limit})))

    def with_events(self, session: Session, queue: str, now: float) -> dict[int, Group]:
        """The groups that have new events or have rested long enough, with the events applied."""
        rows = [*session.rows(self._due, {"queue_": queue, "limit": BATCH_JOBS})]
        all_events = self._take_events(session, queue)
        # An event that only frees a slot matters only to a group that is resting.
        events = [e for e in all_events if e.rank != NOTHING or e.failures or e.refund]
        changed = {hash_of(event.group) for event in events}
        freed = {hash_of(event.group) for event in all_events} - changed
        for statement, hashes in (self._by_id, changed), (self._resting, freed):
            if hashes:
                rows += session.rows(statement, self._ids(queue, map(_id, hashes)))
        groups = {row[0]: _group(row) for row in rows}
        for spec, rank, failures, refund in map(astuple, events):
            group_hash = hash_of(spec)
            if (group := groups.get(group_hash)) is None:
                group = groups[group_hash] = Group(group_hash, grouping.limits_of(spec), spec=spec)
            group.rank = min(group.rank, rank)
            if failures == PUSHED and spec != group.spec:
                group.spec, group.limits = spec, grouping.limits_of(spec)
                group.usage.holder = group.usage.holder if grouping.is_ordered(spec) else ""
            elif failures > 0 and group.limits:
                group.usage.failed(group.limits, failures, now)
            elif refund:
                counted_until, count = refund
                group.usage.refund(counted_until, count, now)
        return groups

    def failing(self, session: Session, queue: str) -> set[int]:
        """The hashes of the groups for which failures have been reported since `with_events`."""
        rows = session.rows(self._failures, {"queue_": queue, "limit": _ROWS_A_READ})
        events = (each for (text,) in rows for each in group_events.decode(text))
        return {hash_of(event.group) for event in events if event.failures > 0}

    def save(
        self,
        session: Session,
        queue: str,
        groups: Iterable[Group],
        plain: Group,
        turn: int,
        *,
        many_groups: bool,
    ) -> None:
        """A group with no turn, no jobs and nothing to remember is forgotten.

        With `many_groups`, all whose only change is to go to the back get the same last turn,
        because one value for many rows is a cheaper write.
        """
        rows = [_lock_row(queue, turn, plain.turn or 0)]
        forgotten, to_back = [], []
        for group in groups:
            if group.turn is not None:
                state, rank, at = IN_TURN, group.rank, group.turn
            elif group.rank != NOTHING or group.until < math.inf or group.usage.holder:
                state, rank = RESTING, 0
                at = FOR_EVER if group.until == math.inf else micros(group.until) + 1
            else:
                forgotten += [_id(group.number)] if group.row else []
                continue
            usage = None if group.usage == _UNUSED else msgspec.json.encode(group.usage).decode()
            row = group.number, at, state, group.rank, group.spec, usage
            if many_groups and state == IN_TURN and row[2:] == group.row[2:] and at != group.row[1]:
                to_back.append(_id(group.number))
            elif row != group.row:
                rows.append((_id(group.number), queue, rank, *row))
        self._write.rows(session, _COLUMNS, rows)
        if to_back:
            session.count(self._to_back, {**self._ids(queue, to_back), "at_": turn})
        if forgotten:
            session.count(self._delete, self._ids(queue, forgotten))

    def _take_events(self, session: Session, queue: str) -> list[GroupEvent]:
        events: list[GroupEvent] = []
        for _ in range(_MOST_READS):
            rows = session.rows(self._events, {"queue_": queue, "limit": _ROWS_A_READ})
            taken = []
            for id, text in rows:
                if len(events) < _MOST_EVENTS:
                    events += group_events.decode(text)
                    taken.append(id)
            if taken:
                session.count(self._delete, self._ids(queue, taken))
            if len(taken) < _ROWS_A_READ:
                break
        return events

    def _ids(self, queue: str, ids: Iterable[str]) -> Params:
        return {"queue_": queue, "ids": self._dialect.words(ids)}


_id = "{:x}".format


def _lock_row(queue: str, last_turn: int, plain_turn: int) -> tuple[Any, ...]:
    return "-", queue, 0, last_turn, plain_turn, LOCK, 0, "", None


def _group(row: Sequence[Any]) -> Group:
    group_hash, at, state, rank, spec, usage = row
    turn, usage = at if state == IN_TURN else None, _decode_usage(usage) if usage else Usage()
    return Group(group_hash, grouping.limits_of(spec), rank, turn, usage, math.inf, spec, row)
