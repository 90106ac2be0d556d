"""Inserts jobs, on the backend's connection or on the application's."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

from msgspec.structs import replace
from sqlalchemy import BigInteger

from queuekit.contracts import SMALL_PAYLOAD, Envelope, uniqueness
from queuekit_sql import key_and_group, states
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.group_events import GroupEvents
from queuekit_sql.holders import Admission, Claim, Holders
from queuekit_sql.key_and_group import wants_key
from queuekit_sql.rows import JobRows
from queuekit_sql.session import Session
from queuekit_sql.statement import Statement, new
from queuekit_sql.states import CANCELLED, DELAYED, FAILED, READY, is_queued
from queuekit_sql.tables import micros

_REQUIRED = ("id", "payload", "queue", "name", "at", "ready_at")
_OPTIONAL = {
    **dict.fromkeys(("state", "rank", "priority", "size", "ready_group", "group_hash", "holds"), 0),
    **dict.fromkeys(("takes_key", "key_and_group", "headers", "wait", "cancelled")),
    **dict.fromkeys(("attempts", "crashes", "error", "notes")),
}
_COLUMNS = (*_REQUIRED, *_OPTIONAL)
_PARAMETERS = [f"{name}_" for name in _COLUMNS]
_DEFAULTS = [_OPTIONAL.get(name, ...) for name in _COLUMNS]
_NO_KEY_OR_GROUP = (0, 0, 0, None, None)
_NO_ATTEMPTS = (None,) * 4
_id = attrgetter("id")
_shape = attrgetter(*(name for name in Envelope.__struct_fields__ if name not in ("id", "payload")))


def _row(job: Envelope, now: int) -> tuple[Any, ...]:
    """The values of `_COLUMNS`."""
    if job.wait is None:
        at = ready_at = now + micros(job.delay) if job.at is None else micros(job.at)
        state, wait = FAILED if job.failed else READY if at <= now else DELAYED, None
    elif is_queued(job):
        at = ready_at = states.ready_after(job.wait, now)
        state, wait = READY if at <= now else DELAYED, None
    else:
        ready_at, wait = now if job.at is None else micros(job.at), states.encode_wait(job.wait)
        state, at = states.waiting_state(job.wait, ready_at)
    size = len(job.payload) + len(job.headers)
    past = job.attempts
    return (
        *(job.id, job.payload, job.queue, job.name, at, ready_at, state),
        *(-job.priority if state == READY else 0, job.priority),
        size if size > SMALL_PAYLOAD else 0,
        *(_key_and_group(job, state) if job.key or job.group else _NO_KEY_OR_GROUP),
        *(job.headers or None, wait, CANCELLED if job.cancelled else None),
        *((past.count, past.crashes, past.error, past.notes) if past else _NO_ATTEMPTS),
    )


def _key_and_group(job: Envelope, state: int) -> tuple[Any, ...]:
    group_hash, holds, takes_key = key_and_group.hash_of(job.group), 0, None
    if job.key and wants_key(job):
        holds, takes_key = (key_and_group.hold_of(job.key), None) if is_queued(job) else (0, 1)
    both = key_and_group.join(job.key, job.group)
    return group_hash if state == READY else 0, group_hash, holds, takes_key, both


def _columns(jobs: Sequence[Envelope], now: int) -> dict[str, Sequence[Any]]:
    """The values of each column. Most batches are small jobs that differ only in their ids and
    payloads, and then the other values are worked out just once."""
    payloads, shapes = [job.payload for job in jobs], list(map(_shape, jobs))
    small = max(map(len, payloads)) + len(jobs[0].headers) <= SMALL_PAYLOAD
    if small and shapes.count(shapes[0]) == len(jobs):
        shared = {n: [v] * len(jobs) for n, v in zip(_COLUMNS, _row(jobs[0], now), strict=True)}
        return {**shared, "id": [job.id for job in jobs], "payload": payloads}
    return dict(zip(_COLUMNS, zip(*[_row(job, now) for job in jobs], strict=True), strict=True))


class Pushing:
    """Columns that have their default in every row are left out, so plain jobs cost least."""

    def __init__(self, dialect: Dialect) -> None:
        self.group_events = GroupEvents(dialect)
        self._dialect = dialect
        self._bulk = Bulk(dialect, dialect.tables.jobs)
        self._one = cache(self._build_one)

    @cached_property
    def holders(self) -> Holders:
        return Holders(self._dialect)

    @cached_property
    def rows(self) -> JobRows:
        return JobRows(self._dialect)

    def push(self, session: Session, jobs: Sequence[Envelope]) -> dict[str, str]:
        if self._dialect.has_packet_limit:
            self._dialect.require_room(session, [len(j.payload) + len(j.headers) for j in jobs])
        if not any(job.key or job.group for job in jobs):
            self._insert(session, jobs)
            return {}
        jobs, admissions = self._admit(session, jobs)
        queued = (job for job in jobs if job.group and is_queued(job))
        self.group_events.pushed(session, queued)
        self._insert(session, jobs)
        duplicates: dict[str, str] = {}
        for queue, admission in admissions.items():
            duplicates |= admission.duplicates
            if admission.blocked or admission.signals:
                self._amend(session, queue, admission)
        return duplicates

    def _admit(
        self, session: Session, jobs: Sequence[Envelope]
    ) -> tuple[list[Envelope], dict[str, Admission]]:
        """Take the jobs' keys. Returns the jobs to insert, and each queue's admission."""
        locking = session.in_transaction
        session.begin()
        unkeyed: dict[tuple[str, str], Envelope] = {}
        keyed: dict[str, dict[str, Envelope]] = defaultdict(dict)
        for job in jobs:
            if not (job.key and wants_key(job) and is_queued(job)):
                unkeyed.setdefault((job.queue, job.id), job)
            elif (job.queue, job.id) not in unkeyed:
                keyed[job.queue].setdefault(job.id, job)
        self.holders.lock(session, ((q, j.id, j.key) for q in keyed for j in keyed[q].values()))
        admitted, admissions = [], {}
        for queue, own in sorted(keyed.items()):
            claims = self._claims(session, list(own.values()))
            admission = self.holders.admit(session, queue, claims, are_new=True, locking=locking)
            for id, own_id in admission.admitted.items():
                job = own[id] if id == own_id else replace(own[own_id], id=id)
                if id in admission.places:
                    job = replace(job, at=admission.places[id] / 1e6, wait=None)
                admitted.append(job)
            admitted += [replace(own[id], cancelled=True) for id in admission.outdated]
            admissions[queue] = admission
        return [*admitted, *unkeyed.values()], admissions

    def _claims(self, session: Session, jobs: list[Envelope]) -> list[Claim]:
        """A job's place matters only to a later debounced job of the same push."""
        if not any(job.key[0] == uniqueness.DEBOUNCED for job in jobs[1:]):
            return [Claim(job.id, job.key) for job in jobs]
        now = self._dialect.read_clock(session)
        places = ((job, _row(job, now)[_COLUMNS.index("at")]) for job in jobs)
        return [Claim(job.id, job.key, at if at <= now else None) for job, at in places]

    def _amend(self, session: Session, queue: str, admission: Admission) -> None:
        """Block the new jobs that must wait, and give those that replace a holder its signals."""
        ids = admission.blocked | admission.signals.keys()
        rows = self.rows.lock(session, {(queue, id) for id in ids}).values()
        for row in rows:
            if row.id in admission.blocked:
                row.block()
            row.signal_count, row.signal_weight = admission.signals.get(row.id, (None, None))
        self.rows.write(session, rows)

    def _insert(self, session: Session, jobs: Sequence[Envelope]) -> None:
        if len(jobs) == 1 and jobs[0].at is None and not (jobs[0].wait and is_queued(jobs[0])):
            self._insert_one(session, jobs[0])
        elif jobs:
            # Two pushes of the same jobs in different orders would deadlock.
            columns = _columns(sorted(jobs, key=_id), self._dialect.read_clock(session))
            used = {n: v for n, v in columns.items() if v.count(_OPTIONAL.get(n, ...)) < len(jobs)}
            self._bulk.columns(session, used)

    def _insert_one(self, session: Session, job: Envelope) -> None:
        """This takes one round trip, because the statement adds the clock to the row's times."""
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
