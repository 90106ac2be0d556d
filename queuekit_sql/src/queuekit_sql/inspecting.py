"""Counts jobs, and reads them by id, in the states that users see."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace
from sqlalchemy import bindparam, case, func, select

from queuekit.contracts import Counts, StoredJob, uniqueness
from queuekit_sql import key_and_group
from queuekit_sql.claiming import attempts
from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session
from queuekit_sql.statement import inline
from queuekit_sql.states import SEEN_AS, decode_wait


class Inspecting:
    def __init__(self, dialect: Dialect) -> None:
        job, now = dialect.tables.jobs.c, dialect.now
        self._dialect = dialect

        def reading(payload: Any, *conditions: Any) -> Any:
            query = select(
                *(now, job.id, job.queue, job.name, payload, job.headers, job.priority, job.state),
                *(job.at, job.ready_at, job.wait, job.key_and_group, job.holds, job.takes_key),
                *(job.cancelled, job.attempts, job.crashes, job.error, job.notes),
            )
            query = query.where(dialect.among(job.id, "ids"), *conditions)
            return dialect.compile(dialect.by_id(query))

        payloads = {False: job.payload, True: case((job.size == inline(0), job.payload))}
        in_queue = job.queue == bindparam("queue_")
        self._find = {small: reading(payload) for small, payload in payloads.items()}
        self._read = {small: reading(payload, in_queue) for small, payload in payloads.items()}
        # This reads the whole index. The clock costs more than a row does, so it is read only for
        # the rows whose state depends on it.
        timed = [inline(state) for state, (before, after) in SEEN_AS.items() if before != after]
        due = case((job.state.in_(timed), case((job.at <= now, inline(1)))))
        queue = dialect.indexed_queue(job)
        counts: Any = select(
            queue, job.state, func.count(), func.count(due), now - func.min(job.at)
        )
        counts = counts.group_by(job.ready_group, queue, job.state)
        self._counts = dialect.compile(dialect.by_order(counts))

    def counts(self, session: Session) -> dict[str, Counts]:
        queues: dict[str, Counts] = defaultdict(Counts)
        self._dialect.allow_scans(session)
        for queue, state, total, due, age in session.rows(self._counts):
            counts = queues[queue]
            for seen_as, count in zip(SEEN_AS[state], (total - due, due), strict=True):
                setattr(counts, seen_as, getattr(counts, seen_as) + count)
                if count and seen_as == "ready":
                    oldest = counts.oldest_ready_seconds or 0
                    counts.oldest_ready_seconds = max(oldest, int(age) / 1e6)
        return dict(queues)

    def find(self, session: Session, ids: Sequence[str], small: bool) -> list[StoredJob]:
        rows = session.rows(self._find[small], {"ids": self._dialect.words(ids)}) if ids else []
        return [_stored(row[0], row[1:]) for row in rows]

    def read(
        self, session: Session, queue: str, ids: Sequence[str], *, small: bool = False, now: int = 0
    ) -> list[StoredJob]:
        """Jobs of one queue in the order of `ids`, in their states as of `now` if that is given."""
        params = {"queue_": queue, "ids": self._dialect.words(ids)}
        rows = session.rows(self._read[small], params) if ids else []
        found = {row[1]: _stored(now or row[0], row[1:]) for row in rows}
        return [found[id] for id in ids if id in found]


def _stored(now: int, row: Sequence[Any]) -> StoredJob:
    id, queue, name, payload, headers, priority, state, at, ready_at, *rest = row
    stored_wait, both, holds, takes_key, cancelled, *past = rest
    seen_as, wait = SEEN_AS[state][at <= now], None
    if stored_wait and seen_as == "waiting":
        at, wait = ready_at, decode_wait(stored_wait)
    elif stored_wait and seen_as == "failed":  # Its seconds count from `at`, which is the deadline.
        wait = replace(decode_wait(stored_wait), seconds=0)
    key, group = key_and_group.split(both)
    if key and not (holds or takes_key or (seen_as == "failed" and not cancelled)):
        key = uniqueness.in_mode(key, uniqueness.FREED)
    return StoredJob(
        *(id, queue, name, bytes(payload or b""), headers or "", priority, seen_as, at / 1e6),
        *(attempts(*past), key, group, wait, bool(cancelled)),
    )
