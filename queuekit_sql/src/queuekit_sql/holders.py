"""Unique keys.

A row of `holders` is the lock on a key, and names the last job to take it. Whether that job still
holds the key is in the job's own row, so a reserve frees it without touching this table.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace
from sqlalchemy import bindparam, select

from queuekit.contracts import Envelope, flow
from queuekit_sql.bulk import Bulk
from queuekit_sql.changes import ById
from queuekit_sql.database import Session
from queuekit_sql.dialects import Dialect
from queuekit_sql.statement import inline
from queuekit_sql.traits import UNTIL_STARTED, hold_of

_COLUMNS = ("name", "queue", "id")


class Holders:
    def __init__(self, dialect: Dialect) -> None:
        table, jobs, queue = dialect.tables.holders, dialect.tables.jobs, bindparam("queue_")  # type: ignore[var-annotated]
        holder, job = table.c, jobs.c
        self._dialect = dialect
        # An insert that finds the row must lock it, which on PostgreSQL takes an update.
        self._lock = Bulk(dialect, table, ["name"] if dialect.name == "postgresql" else ())
        self._write = Bulk(dialect, table, ["id"])
        named = dialect.among(holder.name, "names") & (holder.queue == queue)
        self._read = dialect.compile(
            dialect.by_id(select(holder.name, holder.id), table).where(named)
        )
        self._drop = dialect.compile(
            dialect.by_id(table.delete(), table).where(named, dialect.among(holder.id, "ids"))
        )
        stored = select(job.id, job.holds).where(dialect.among(job.id, "ids"), job.queue == queue)
        self._holds = dialect.compile(dialect.by_id(stored))
        waiting = (job.queue == queue) & (job.holds == inline(UNTIL_STARTED))
        self._delete_waiting = ById(dialect, jobs.delete(), waiting)

    def admit(
        self, session: Session, jobs: Sequence[Envelope]
    ) -> tuple[list[Envelope], dict[str, str]]:
        """The jobs to insert, and the duplicates."""
        admitted: list[Envelope] = []
        by_queue: dict[str, list[Envelope]] = defaultdict(list)
        for job in jobs:
            (by_queue[job.queue] if hold_of(job) else admitted).append(job)
        duplicates: dict[str, str] = {}
        for queue in sorted(by_queue):
            admitted += self._admit(session, queue, by_queue[queue], duplicates)
        return admitted, duplicates

    def drop(self, session: Session, ended: Iterable[tuple[str, str, str]]) -> None:
        """Takes the queue, id and key of jobs that hold no key any more."""
        by_queue: dict[str, dict[str, str]] = defaultdict(dict)
        for queue, id, key in ended:
            if key:
                by_queue[queue][id] = key[1:]
        for queue, names in sorted(by_queue.items()):
            words = self._dialect.words
            params = {"queue_": queue, "names": words(sorted(names.values())), "ids": words(names)}
            session.count(self._drop, params)

    def _admit(
        self, session: Session, queue: str, jobs: list[Envelope], duplicates: dict[str, str]
    ) -> Iterable[Envelope]:
        words = self._dialect.words
        firsts = dict(sorted({job.key[1:]: job.id for job in reversed(jobs)}.items()))
        self._lock.rows(session, _COLUMNS, [(name, queue, id) for name, id in firsts.items()])
        params = {"queue_": queue, "names": words(firsts)}
        named = session.mapping(self._read, params)
        params["ids"] = words({*named.values(), *(job.id for job in jobs)})
        stored = session.mapping(self._holds, params)
        jobs = [job for job in jobs if job.id not in stored]
        live = {name: (id, stored[id]) for name, id in named.items() if stored.get(id)}

        debounced = {job.key[1:] for job in jobs if job.key[0] == flow.DEBOUNCED}
        doomed = {
            id: n for n, (id, hold) in live.items() if n in debounced and hold == UNTIL_STARTED
        }
        deleted = self._delete_waiting(session, doomed, params) if doomed else ()
        for id in doomed.keys() - deleted:  # it has just been reserved
            del live[doomed[id]]

        admitted: dict[str, Envelope] = {}
        for job in jobs:
            if job.id in admitted:
                continue
            id, hold = live.setdefault(job.key[1:], (job.id, hold_of(job)))
            if id == job.id:
                admitted[id] = job
                continue
            duplicates[job.id] = id
            if job.key[0] == flow.DEBOUNCED and hold == UNTIL_STARTED:
                admitted[id] = replace(job, id=id)
        taken_over = [(name, queue, id) for name, (id, _) in live.items() if named[name] != id]
        self._write.rows(session, _COLUMNS, taken_over)
        return admitted.values()
