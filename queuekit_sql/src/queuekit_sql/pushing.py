"""Inserts jobs, on the backend's connection or on the application's."""

from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from sqlalchemy import BigInteger, select

from queuekit.contracts import Envelope
from queuekit_sql import key_and_group
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.group_events import GroupEvents
from queuekit_sql.holders import Holders
from queuekit_sql.session import Session
from queuekit_sql.statement import Statement, new
from queuekit_sql.tables import BULKY, DELAYED, FAILED, READY, micros

_REQUIRED = ("id", "payload", "queue", "name", "at", "ready_at")
_OPTIONAL = {
    **dict.fromkeys(("state", "rank", "priority", "size", "ready_group", "group_hash", "holds"), 0),
    **dict.fromkeys(("key_and_group", "headers", "attempts", "crashes", "error", "notes")),
}
_COLUMNS = (*_REQUIRED, *_OPTIONAL)
_PARAMETERS = [f"{name}_" for name in _COLUMNS]
_DEFAULTS = [_OPTIONAL.get(name, ...) for name in _COLUMNS]
_NO_KEY_OR_GROUP = (0, 0, 0, None)
_NO_ATTEMPTS = (None,) * 4
_shape = attrgetter(*(name for name in Envelope.__struct_fields__ if name not in ("id", "payload")))


def _row(job: Envelope, now: int) -> tuple[Any, ...]:
    at = now + micros(job.delay) if job.at is None else micros(job.at)
    state = FAILED if job.failed else READY if at <= now else DELAYED
    rank = -job.priority if state == READY else 0
    size = len(job.payload) + len(job.headers)
    past = job.attempts
    return (
        *(job.id, job.payload, job.queue, job.name, at, at),
        *(state, rank, job.priority, size if size > BULKY else 0),
        *(_key_and_group(job, state) if job.key or job.group else _NO_KEY_OR_GROUP),
        job.headers or None,
        *((past.count, past.crashes, past.error, past.notes) if past else _NO_ATTEMPTS),
    )


def _columns(jobs: Sequence[Envelope], now: int) -> dict[str, Sequence[Any]]:
    """Small jobs that differ only in their ids and payloads, as most do, share one row's work."""
    payloads, shapes = [job.payload for job in jobs], list(map(_shape, jobs))
    small = max(map(len, payloads)) + len(jobs[0].headers) <= BULKY
    if small and shapes.count(shapes[0]) == len(jobs):
        shared = {n: [v] * len(jobs) for n, v in zip(_COLUMNS, _row(jobs[0], now), strict=True)}
        return {**shared, "id": [job.id for job in jobs], "payload": payloads}
    return dict(zip(_COLUMNS, zip(*[_row(job, now) for job in jobs], strict=True), strict=True))


def _key_and_group(job: Envelope, state: int) -> tuple[Any, ...]:
    group_hash = key_and_group.hash_of(job.group)
    return (
        group_hash if state == READY else 0,
        group_hash,
        key_and_group.hold_of(job),
        key_and_group.join(job.key, job.group),
    )


class Pushing:
    """Columns that have their default in every row are left out, so plain jobs cost least."""

    def __init__(self, dialect: Dialect) -> None:
        self.holders = Holders(dialect)
        self.group_events = GroupEvents(dialect)
        self._dialect = dialect
        self._clock = dialect.compile(select(dialect.now))
        self._bulk = Bulk(dialect, dialect.tables.jobs)
        self._one = cache(self._build_one)

    def push(self, session: Session, jobs: Sequence[Envelope]) -> dict[str, str]:
        if self._dialect.has_packet_limit:
            self._dialect.require_room(session, [len(j.payload) + len(j.headers) for j in jobs])
        duplicates: dict[str, str] = {}
        if any(job.key or job.group for job in jobs):
            jobs, duplicates = self.holders.admit(session, jobs)
            self.group_events.pushed(session, jobs)
        if len(jobs) == 1 and jobs[0].at is None:
            self._push_one(session, jobs[0])
        elif jobs:
            columns = _columns(jobs, now=session.rows(self._clock)[0][0])
            used = {n: v for n, v in columns.items() if v.count(_OPTIONAL.get(n, ...)) < len(jobs)}
            self._bulk.columns(session, used)
        return duplicates

    def _push_one(self, session: Session, job: Envelope) -> None:
        """In one round trip: the row's times are relative to the database's clock."""
        row = zip(_PARAMETERS, _row(job, 0), _DEFAULTS, strict=True)
        values = {parameter: value for parameter, value, default in row if value != default}
        session.count(self._one(tuple(values)), values)

    def _build_one(self, parameters: Sequence[str]) -> Statement:
        table = self._dialect.tables.jobs
        columns = [table.c[parameter.removesuffix("_")] for parameter in parameters]
        values: dict[str, Any] = {column.key: new(column.key, column.type) for column in columns}
        for name in ("at", "ready_at"):
            values[name] = self._dialect.now + new(name, BigInteger)
        return self._dialect.compile(self._dialect.insert(table).values(values), prepared=True)
