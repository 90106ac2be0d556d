"""Unique keys.

A row of `holders` is the lock on a key, and names the last job to take it. Whether that job still
holds the key is in the job's own row, so a reserve frees it without touching this table.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace
from sqlalchemy import bindparam, select

from queuekit.contracts import Envelope, uniqueness
from queuekit_sql.bulk import Bulk
from queuekit_sql.changes import ById
from queuekit_sql.dialects import Dialect
from queuekit_sql.key_and_group import UNTIL_STARTED, hold_of, split
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline

_COLUMNS = ("name", "queue", "id")
_Keyed = tuple[str, str, str]
"""The queue, id and key of a job."""


class Holders:
    def __init__(self, dialect: Dialect) -> None:
        table, jobs, queue = dialect.tables.holders, dialect.tables.jobs, bindparam("queue_")  # type: ignore[var-annotated]
        holder, job = table.c, jobs.c
        self._dialect = dialect
        # An insert that finds the row must lock it, which on PostgreSQL takes an update.
        self._lock = Bulk(dialect, table, ["name"] if dialect.name == "postgresql" else ())
        self._write = Bulk(dialect, table, ["id"])
        named = dialect.among(holder.name, "names") & (holder.queue == queue)
        own = named & dialect.among(holder.id, "ids")
        read = dialect.by_id(select(holder.name, holder.id), table)
        self._read = dialect.compile(read.where(named))
        self._read_latest = dialect.compile(read.where(named).with_for_update())
        self._lock_own = dialect.compile(read.where(own).order_by(holder.name).with_for_update())
        self._drop = dialect.compile(dialect.by_id(table.delete(), table).where(own))
        stored = select(job.id, job.holds, job.key_and_group)
        stored = dialect.by_id(stored.where(dialect.keyed(jobs, job.id, "ids")))
        self._jobs = dialect.compile(stored)
        self._lock_jobs = dialect.compile(stored.where(job.holds > inline(0)).with_for_update())
        waiting = (job.queue == queue) & (job.holds == inline(UNTIL_STARTED))
        self._delete_waiting = ById(dialect, jobs.delete(), waiting)

    def admit(
        self, session: Session, jobs: Sequence[Envelope]
    ) -> tuple[list[Envelope], dict[str, str]]:
        """The jobs to insert, and the duplicates."""
        joined = session.in_transaction
        session.begin()
        admitted: list[Envelope] = []
        by_queue: dict[str, dict[str, Envelope]] = defaultdict(dict)
        for job in jobs:
            if job.key and hold_of(job):
                by_queue[job.queue].setdefault(job.id, job)
            else:
                admitted.append(job)
        duplicates: dict[str, str] = {}
        for queue in sorted(by_queue):
            own = list(by_queue[queue].values())
            admitted += self._admit(session, queue, own, duplicates, joined)
            joined = True
        return admitted, duplicates

    def lock(self, session: Session, ending: Iterable[_Keyed]) -> None:
        """Before the jobs that are to `drop` them, as a push does, or the two would deadlock."""
        if self._dialect.name != "sqlite":
            for params in self._by_queue(ending):
                session.rows(self._lock_own, params)

    def drop(self, session: Session, ended: Iterable[_Keyed]) -> None:
        for params in self._by_queue(ended):
            session.count(self._drop, params)

    def _by_queue(self, jobs: Iterable[_Keyed]) -> Iterator[Params]:
        by_queue: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for queue, id, key in jobs:
            if key:
                by_queue[queue].append((key[1:], id))
        for queue, pairs in sorted(by_queue.items()):
            names, ids = map(self._dialect.words, zip(*pairs, strict=True))
            yield {"queue_": queue, "names": names, "ids": ids}

    def _look(
        self, session: Session, queue: str, jobs: list[Envelope], joined: bool
    ) -> tuple[dict[str, str], dict[str, tuple[str, int]], set[str]]:
        """Lock the jobs' keys. Returns the id that each row names, the ids and holds of those
        that still hold, and ids that are stored.

        A transaction that began earlier may read an old snapshot, so there the reads lock. That
        also keeps a waiting holder from starting before the changes of its duplicate are committed.
        """
        words = self._dialect.words
        firsts = dict(sorted({job.key[1:]: job.id for job in reversed(jobs)}.items()))
        self._lock.rows(session, _COLUMNS, [(name, queue, id) for name, id in firsts.items()])
        params = {"queue_": queue, "names": words(firsts)}
        named = session.mapping(self._read_latest if joined else self._read, params)
        ids = {job.id for job in jobs}
        others = set(named.values()) - ids
        rows = [*session.rows(self._jobs, params | {"ids": words(ids if joined else ids | others)})]
        if joined and others:  # never the new ids: MySQL would lock the gaps where they belong
            rows += session.rows(self._lock_jobs, params | {"ids": words(others)})
        holding = (
            (split(key_and_group)[0][1:], id, hold) for id, hold, key_and_group in rows if hold
        )
        live = {name: (id, hold) for name, id, hold in holding if named.get(name) == id}
        return named, live, {row[0] for row in rows}

    def _admit(
        self,
        session: Session,
        queue: str,
        jobs: list[Envelope],
        duplicates: dict[str, str],
        joined: bool,
    ) -> Iterable[Envelope]:
        named, live, stored = self._look(session, queue, jobs, joined)
        jobs = [job for job in jobs if job.id not in stored]
        debounced = {job.key[1:] for job in jobs if job.key[0] == uniqueness.DEBOUNCED}
        doomed = {
            id: n for n, (id, hold) in live.items() if n in debounced and hold == UNTIL_STARTED
        }
        deleted = self._delete_waiting(session, doomed, {"queue_": queue}) if doomed else ()
        for id in doomed.keys() - deleted:  # it has just been reserved
            del live[doomed[id]]

        admitted: dict[str, Envelope] = {}
        for job in jobs:
            id, hold = live.setdefault(job.key[1:], (job.id, hold_of(job)))
            if id == job.id:
                admitted[id] = job
                continue
            duplicates[job.id] = id
            if job.key[0] == uniqueness.DEBOUNCED and hold == UNTIL_STARTED:
                admitted[id] = replace(job, id=id)
        taken_over = [(name, queue, id) for name, (id, _) in live.items() if named[name] != id]
        self._write.rows(session, _COLUMNS, taken_over)
        self.drop(
            session, ((queue, id, uniqueness.FREED + n) for n, id in named.items() if n not in live)
        )
        return admitted.values()
