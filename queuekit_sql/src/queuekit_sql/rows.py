"""Locks the rows of some jobs, so that they can be changed in Python, and writes them back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import astuple
from sqlalchemy import null, select

from queuekit.contracts import Attempts, State, Wait, uniqueness
from queuekit_sql import key_and_group, states
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session
from queuekit_sql.statement import Statement, new
from queuekit_sql.states import BLOCKED, DELAYED, FAILED, READY, WAITING_TO_RUN

JobId = tuple[str, str]
"""A job's queue and its id, which is unique only within that queue."""

_CHANGEABLE = (
    *("state", "at", "ready_at", "token", "holds", "cancelled", "wait", "takes_key"),
    *("signal_count", "signal_weight"),
)
_WRITTEN = (*_CHANGEABLE, "ready_group", "rank")
_ATTEMPTS = ("attempts", "crashes", "error", "notes")
_NOT_NULL = {"name": "-", "payload": b"-", "at": 0, "ready_at": 0}


class JobRow(Struct, gc=False, eq=False):
    """A locked job, without its name, headers, payload and attempts."""

    queue: str
    id: str
    priority: int
    key: str
    group: str
    state: int
    at: int
    ready_at: int
    token: str | None
    holds: int
    cancelled: int | None
    wait: str | None
    takes_key: int | None
    """1 if it is to take its unique key when its wait ends."""
    signal_count: int | None
    """None if it has no stored signal."""
    signal_weight: int | None
    attempts: Attempts | UnsetType | None = UNSET
    """Set this to replace the stored attempts."""
    stored: tuple[Any, ...] = ()
    """What `values` gave when the row was last read or written."""

    def values(self) -> tuple[Any, ...]:
        own = astuple(self)[5 : 5 + len(_CHANGEABLE)]
        if self.state != READY:
            return (*own, 0, 0)
        return (*own, key_and_group.hash_of(self.group), -self.priority)

    @property
    def may_block(self) -> bool:
        """Whether it can be its key's blocker."""
        return bool(self.key and (self.cancelled or self.key[0] == uniqueness.DEBOUNCED))

    def seen_as(self, now: int) -> State:
        return states.SEEN_AS[self.state][self.at <= now]

    def current_wait(self, now: int) -> Wait | None:
        """The wait that a signal could end. A deadline that makes the job ready has ended it."""
        if self.wait is None or (self.state == WAITING_TO_RUN and self.at <= now):
            return None
        return states.decode_wait(self.wait)

    def enqueue(self, at: int, now: int) -> None:
        """Make it ready as of `at`, or delay it until then."""
        self.state = READY if at <= now else DELAYED
        self.at = self.ready_at = at
        self.token = self.wait = None

    def suspend(self, wait: Wait, now: int) -> None:
        self.state, self.at = states.waiting_state(wait, now)
        self.ready_at, self.token, self.wait = now, None, states.encode_wait(wait)

    def fail(self, now: int) -> None:
        self.state, self.at, self.token, self.holds = FAILED, now, None, 0

    def block(self) -> None:
        self.state = BLOCKED

    def count_signal(self, weight: int, count: int = 1) -> None:
        """Note that a signal was stored or, with a `count` of -1, deleted."""
        self.signal_count = (self.signal_count or 0) + count or None
        total = (self.signal_weight or 0) + count * weight
        self.signal_weight = total if self.signal_count else None


class JobRows:
    def __init__(self, dialect: Dialect) -> None:
        jobs = dialect.tables.jobs
        job = jobs.c
        self._dialect = dialect
        columns = [job.queue, job.id, job.priority, job.key_and_group]
        read = select(*columns, *(job[name] for name in _CHANGEABLE))
        read = dialect.by_id(read.order_by(job.id, job.queue).with_for_update())
        named = dialect.among(job.id, "ids") & dialect.among(job.queue, "queues")
        self._lock = dialect.compile(read.where(named), prepared=True)
        self._lock_in_turn = dialect.compile(read.where(dialect.in_turn(named)), prepared=True)
        self._chosen = chosen = dialect.keyed(jobs, job.id, "ids")
        self._delete = dialect.compile(dialect.by_id(jobs.delete().where(chosen)), prepared=True)
        renaming = jobs.update().ordered_values((job.id, job.wait), (job.wait, null()))
        self._rename = dialect.compile(dialect.by_id(renaming.where(chosen)))
        self._update = lru_cache(256)(self._build_update)
        self._upsert = lru_cache(256)(lambda names: Bulk(dialect, jobs, names))

    def lock(
        self, session: Session, jobs: Collection[JobId], worker: str = ""
    ) -> dict[JobId, JobRow]:
        """Those that are stored. Every caller locks in the order of the ids, to avoid deadlocks.

        `worker` names the holder of any leases among them. See `Dialect.in_turn`.
        """
        if not jobs:
            return {}
        queues, ids = (self._dialect.words(sorted(set(each))) for each in zip(*jobs, strict=True))
        params = {"queues": queues, "ids": ids, "worker": worker}
        found = {}
        for queue, id, priority, both, *rest in session.rows(
            self._lock_in_turn if worker else self._lock, params
        ):
            if (queue, id) in jobs:
                row = JobRow(queue, id, priority, *key_and_group.split(both), *rest)
                row.stored = row.values()
                found[queue, id] = row
        return found

    def write(self, session: Session, rows: Iterable[JobRow]) -> None:
        """Write what has changed in these rows."""
        batches: dict[tuple[str, bool], list[tuple[JobRow, tuple[Any, ...]]]] = defaultdict(list)
        for row in rows:
            values, has_attempts = row.values(), row.attempts is not UNSET
            if has_attempts or values != row.stored:
                batches[row.queue, has_attempts].append((row, values))
        for (queue, has_attempts), batch in batches.items():
            before = zip(*[row.stored for row, _ in batch], strict=True)
            after = zip(*[values for _, values in batch], strict=True)
            columns = {n: a for n, a, b in zip(_WRITTEN, after, before, strict=True) if a != b}
            if has_attempts:
                columns |= self._attempts(session, [row for row, _ in batch])
            self._write_columns(session, queue, [row.id for row, _ in batch], columns)
            for row, values in batch:
                row.stored, row.attempts = values, UNSET

    def delete(self, session: Session, rows: Iterable[JobRow]) -> None:
        for params in self._dialect.by_queue((row.queue, row.id) for row in rows):
            session.count(self._delete, params)

    def rename(self, session: Session, new_ids: dict[JobRow, str]) -> None:
        """Give other ids to jobs that do not wait, without reading their payloads.

        An upsert cannot change a primary key, so each new id passes through the unused `wait`.
        """
        for row, id in new_ids.items():
            row.wait = id
        self.write(session, new_ids)
        for params in self._dialect.by_queue((row.queue, row.id) for row in new_ids):
            session.count(self._rename, params)
        for row, id in new_ids.items():
            row.id, row.wait = id, None
            row.stored = row.values()

    def _attempts(self, session: Session, rows: list[JobRow]) -> dict[str, tuple[Any, ...]]:
        all_attempts = [
            row.attempts if isinstance(row.attempts, Attempts) else None for row in rows
        ]
        self._dialect.require_room(session, (len(each.notes) for each in all_attempts if each))
        values = [astuple(each) if each else (None,) * len(_ATTEMPTS) for each in all_attempts]
        return dict(zip(_ATTEMPTS, zip(*values, strict=True), strict=True))

    def _write_columns(
        self, session: Session, queue: str, ids: list[str], columns: dict[str, tuple[Any, ...]]
    ) -> None:
        if all(values.count(values[0]) == len(ids) for values in columns.values()):
            params = {f"{name}_": values[0] for name, values in columns.items()}
            params |= {"queue_": queue, "ids": self._dialect.words(ids)}
            session.count(self._update(tuple(columns)), params)
            return
        # An upsert is the one statement that gives each row values of its own on every database.
        # These rows are locked, so it never inserts one, and never stores the fillers.
        fillers = {name: [value] * len(ids) for name, value in _NOT_NULL.items()}
        whole: dict[str, Any] = {"id": ids, "queue": [queue] * len(ids), **fillers, **columns}
        self._upsert(tuple(columns)).columns(session, whole)

    def _build_update(self, names: Sequence[str]) -> Statement:
        update = self._dialect.tables.jobs.update().where(self._chosen)
        update = self._dialect.by_id(update.values({name: new(name) for name in names}))
        return self._dialect.compile(update)
