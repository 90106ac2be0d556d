"""Counts, lists, removes and revives jobs by the state that users see."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from sqlalchemy import bindparam, case, func, null, or_, select

from queuekit.contracts import BATCH_BYTES, Counts, State, StoredJob, uniqueness
from queuekit_sql import key_and_group
from queuekit_sql.changes import ById, in_state
from queuekit_sql.claiming import attempts
from queuekit_sql.dialects import Dialect
from queuekit_sql.leasing import made_ready
from queuekit_sql.pushing import Pushing
from queuekit_sql.session import Session
from queuekit_sql.statement import inline
from queuekit_sql.tables import DELAYED, FAILED, READY, RUNNING

_NAMES: dict[int, State] = {
    READY: "ready",
    DELAYED: "delayed",
    RUNNING: "running",
    FAILED: "failed",
}


class Inspecting:
    def __init__(self, dialect: Dialect, pushing: Pushing) -> None:
        table, now, compile = dialect.tables.jobs, dialect.now, dialect.compile
        job = table.c
        self._dialect = dialect
        self._pushing = pushing
        due, in_queue = job.at <= now, job.queue == bindparam("queue_")

        def stored_as(state: int, condition: Any) -> Any:
            return (job.state == inline(state)) & (job.rank == inline(0)) & condition

        # Each state, as runs of the index.
        runs: dict[State, list[Any]] = {
            "ready": [stored_as(RUNNING, due), job.state == inline(READY), stored_as(DELAYED, due)],
            "delayed": [stored_as(DELAYED, ~due)],
            "running": [stored_as(RUNNING, ~due)],
            "failed": [stored_as(FAILED, True)],
        }

        def reading(run: Any, *, grouped: bool = False) -> tuple[Any, Any]:
            queue = dialect.indexed_queue(job)
            hashes = job.ready_group > inline(0) if grouped else job.ready_group == inline(0)
            where = (hashes, queue == bindparam("queue_"), run)
            order: list[Any] = [job.at, job.id]
            order = [job.rank, *order] if run is runs["ready"][1] else order
            order = [job.ready_group, queue, job.state, *order] if grouped else order
            # Of the index's columns only, so that an offset skips rows without fetching them.
            page = select(job.id).where(*where).order_by(*order)
            page = page.limit(bindparam("limit")).offset(bindparam("offset"))
            count = select(func.count()).select_from(table).where(*where)
            return compile(dialect.by_order(page)), compile(dialect.by_order(count))

        self._pages = {state: [reading(run) for run in own] for state, own in runs.items()}
        self._pages["ready"].append(reading(runs["ready"][1], grouped=True))
        marked = dialect.among(job.id, "ids") & in_queue & (job.key_and_group != null())
        self._key_and_group = compile(
            dialect.by_id(select(job.id, job.key_and_group).where(marked))
        )
        bulky = dialect.among(job.id, "ids") & in_queue & (job.size > inline(0))
        self._sizes = compile(dialect.by_id(select(job.id, job.size).where(bulky)))
        self._remove = {
            state: ById(dialect, table.delete(), in_queue & or_(*own))
            for state, own in runs.items()
        }
        fresh = dict.fromkeys((job.attempts, job.crashes, job.error, job.notes), null())
        revival = table.update().values(
            {**dict(made_ready(job)), **fresh, "at": now, "ready_at": now}
        )
        self._revive = ById(dialect, revival, in_state(dialect, FAILED))
        found = select(
            *(job.id, job.queue, job.name, job.payload, job.headers, job.priority, job.state),
            *(
                job.at,
                now,
                job.key_and_group,
                job.holds,
                job.attempts,
                job.crashes,
                job.error,
                job.notes,
            ),
        )
        self._find = compile(dialect.by_id(found.where(dialect.among(job.id, "ids"))))
        # This reads the whole index. The clock costs more than a row does, so it is read only for
        # the rows whose state depends on it.
        timed = case((job.state == inline(READY), null()), (due, inline(1)))
        queue = dialect.indexed_queue(job)
        figures = func.count(), func.count(timed), now - func.min(job.at)
        counts: Any = select(queue, job.state, *figures)
        self._counts = compile(dialect.by_order(counts.group_by(job.ready_group, queue, job.state)))

    def counts(self, session: Session) -> dict[str, Counts]:
        queues: dict[str, Counts] = defaultdict(Counts)
        self._dialect.allow_scans(session)
        for queue, state, total, due, age in session.rows(self._counts):
            counts = queues[queue]
            ready = total if state == READY else 0 if state == FAILED else due
            counts.ready += ready
            setattr(counts, _NAMES[state], getattr(counts, _NAMES[state]) + total - ready)
            if ready:
                counts.oldest_ready_seconds = max(counts.oldest_ready_seconds or 0, int(age) / 1e6)
        return dict(queues)

    def browse(
        self, session: Session, queue: str, state: State, offset: int, limit: int
    ) -> list[StoredJob]:
        page: list[str] = []
        for read, count in self._pages[state]:
            params = {"queue_": queue, "offset": offset, "limit": limit - len(page)}
            rows = session.rows(read, params)
            page += [id for (id,) in rows]
            if len(page) >= limit:
                break
            offset = 0 if rows or not offset else offset - session.rows(count, params)[0][0]
            offset = max(offset, 0)
        params = {"queue_": queue, "ids": self._dialect.words(page)}
        sizes = session.mapping(self._sizes, params) if page[1:] else {}
        before = accumulate((sizes.get(id, 0) for id in page), initial=0)
        ids = [id for id, total in zip(page, before, strict=False) if total < BATCH_BYTES]
        found = {job.id: job for job in self.find(session, ids) if job.queue == queue}
        return [found[id] for id in ids if id in found]

    def find(self, session: Session, ids: Sequence[str]) -> list[StoredJob]:
        rows = session.rows(self._find, {"ids": self._dialect.words(ids)}) if ids else []
        return [
            StoredJob(
                *(id, queue, name, bytes(payload), headers or "", priority),
                "ready" if at <= now and state != FAILED else _NAMES[state],
                at / 1e6,
                attempts(*more[2:]),
                *_key_and_group(*more[:2]),
            )
            for id, queue, name, payload, headers, priority, state, at, now, *more in rows
        ]

    def remove(self, session: Session, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        if state == "running":
            return set()
        marks = self._marks(session, queue, ids)
        keys = [(queue, id, key_and_group.split(each)[0]) for id, each in marks.items()]
        self._pushing.holders.lock(session, keys)
        removed = self._change(session, self._remove[state], queue, ids, marks)
        self._pushing.holders.drop(session, (key for key in keys if key[1] in removed))
        return removed

    def revive(self, session: Session, queue: str, ids: Sequence[str]) -> set[str]:
        return self._change(session, self._revive, queue, ids, self._marks(session, queue, ids))

    def _marks(self, session: Session, queue: str, ids: Sequence[str]) -> dict[str, str]:
        """The key_and_group of those that have any, for which a change takes a transaction."""
        params = {"queue_": queue, "ids": self._dialect.words(ids)}
        marks = session.mapping(self._key_and_group, params) if ids else {}
        if marks:
            session.begin()
        return marks

    def _change(
        self, session: Session, change: ById, queue: str, ids: Sequence[str], marks: dict[str, str]
    ) -> set[str]:
        changed = set(change(session, set(ids), {"queue_": queue}) if ids else ())
        self._pushing.group_events.returned(session, queue, map(marks.get, changed))
        return changed


def _key_and_group(marks: str | None, holds: int) -> tuple[str, str]:
    key, group = key_and_group.split(marks)
    return uniqueness.FREED + key[1:] if key and not holds else key, group
