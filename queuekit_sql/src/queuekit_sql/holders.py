"""Unique keys.

A row of `holders` is the lock on a key, and names the last job to take it. Whether that job still
holds the key is in the job's own row, so a reserve frees it without touching this table. The row's
`blocker` is a job that was cancelled while it ran with the key, and has not yet ended.

To avoid deadlocks, every transaction locks its keys before its jobs, by queue and then by name.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from sqlalchemy import bindparam, null, select

from queuekit.contracts import uniqueness
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.key_and_group import UNTIL_STARTED, hold_of, split
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline

_COLUMNS = ("name", "queue", "id")
Keyed = tuple[str, str, str]
"""The queue, id and key of a job."""


class Admission(Struct):
    """What becomes of some jobs of one queue that ask for their keys."""

    admitted: dict[str, str] = {}
    """For each id under which a job is to be stored, that job's own id. The two differ for a
    debounced job that takes the holder's place."""
    duplicates: dict[str, str] = {}
    blocked: set[str] = set()
    """Those of `admitted` that must wait for a cancelled job to end."""
    signals: dict[str, tuple[int, int]] = {}
    """The count and weight of the signals of each replaced holder that has any."""


class _Found(Struct):
    named: dict[str, str]
    """By name: the id in its row."""
    held: dict[str, tuple[str, int]]
    """By name: the id and `holds` of the job that holds it."""
    blocked: set[str]
    """The names that have a blocker."""
    stored: set[str]
    """Ids of stored jobs."""


class Holders:
    def __init__(self, dialect: Dialect) -> None:
        table, jobs = dialect.tables.holders, dialect.tables.jobs
        holder, job, compile = table.c, jobs.c, dialect.compile
        self._dialect = dialect
        self._lock = Bulk.locking(dialect, table)
        self._write = Bulk(dialect, table, ["id"])
        self._block = Bulk(dialect, table, ["blocker"])
        named = dialect.among(holder.name, "names") & (holder.queue == bindparam("queue_"))
        own = named & dialect.among(holder.id, "ids")
        read = dialect.by_id(select(holder.name, holder.id, holder.blocker), table)
        self._read = compile(read.where(named))
        self._read_latest = compile(read.where(named).with_for_update())
        self._lock_own = compile(read.where(own).order_by(holder.name).with_for_update())
        self._drop = compile(
            dialect.by_id(table.delete(), table).where(own, holder.blocker == null())
        )
        chosen = dialect.keyed(jobs, job.id, "ids")
        stored = dialect.by_id(select(job.id, job.holds, job.key_and_group).where(chosen))
        self._jobs = compile(stored)
        self._lock_jobs = compile(stored.where(job.holds > inline(0)).with_for_update())
        unstarted = select(job.id, job.signal_count, job.signal_weight).with_for_update()
        unstarted = unstarted.where(chosen, job.holds == inline(UNTIL_STARTED)).order_by(job.id)
        self._lock_unstarted = compile(dialect.by_id(unstarted))
        self._delete_jobs = compile(dialect.by_id(jobs.delete().where(chosen)))

    def lock(self, session: Session, jobs: Iterable[Keyed]) -> None:
        """Lock these keys. One that has no row gets one, which names its first job."""
        ids: dict[tuple[str, str], str] = {}
        for queue, id, key in jobs:
            ids.setdefault((queue, key[1:]), id)
        rows = [(name, queue, id) for (queue, name), id in sorted(ids.items())]
        self._lock.rows(session, _COLUMNS, rows)

    def lock_own(self, session: Session, jobs: Iterable[Keyed]) -> None:
        """A cheaper `lock` for a transaction that will only `drop` the keys."""
        if self._dialect.name != "sqlite":
            for params in self._by_queue(jobs):
                session.rows(self._lock_own, params)

    def drop(self, session: Session, ended: Iterable[Keyed]) -> None:
        """Delete the rows that still name these jobs, unless they have a blocker."""
        for params in self._by_queue(ended):
            session.count(self._drop, params)

    def block(self, session: Session, cancelled: Iterable[Keyed]) -> None:
        rows = [(key[1:], queue, id, id) for queue, id, key in cancelled]
        self._block.rows(session, (*_COLUMNS, "blocker"), rows)

    def unblock(self, session: Session, queue: str, ended: dict[str, str]) -> set[str]:
        """Given the keys of cancelled jobs that end, by id, return the names that they blocked."""
        params = {"queue_": queue, "names": self._dialect.words(key[1:] for key in ended.values())}
        rows = session.rows(self._read_latest, params)
        freed = [(name, queue, id, None) for name, id, blocker in rows if blocker in ended]
        if freed:
            self._block.rows(session, (*_COLUMNS, "blocker"), freed)
            found = self._look(session, queue, [name for name, *_ in freed], set(), locking=True)
            self._drop_unheld(session, queue, found)
        return {name for name, *_ in freed}

    def admit(
        self,
        session: Session,
        queue: str,
        claims: Sequence[tuple[str, str]],
        *,
        are_new: bool,
        locking: bool,
    ) -> Admission:
        """Give locked keys to jobs in turn, and delete the holders that debounced jobs replace.

        `claims` has each job's id and key. If they `are_new`, those already stored are skipped.
        The caller stores the admitted jobs. See `_look` for `locking`.
        """
        ids = {id for id, _ in claims} if are_new else set()
        found = self._look(session, queue, {key[1:] for _, key in claims}, ids, locking=locking)
        claims = [(id, key) for id, key in claims if not (are_new and id in found.stored)]
        answer = Admission()
        debounced = {key[1:] for _, key in claims if key[0] == uniqueness.DEBOUNCED}
        answer.signals = self._delete_replaced(session, queue, found, debounced)
        for id, key in claims:
            if id in answer.admitted:
                continue
            holder, holds = found.held.setdefault(key[1:], (id, hold_of(key)))
            if holder != id:
                answer.duplicates[id] = holder
            if holder == id or (key[0] == uniqueness.DEBOUNCED and holds == UNTIL_STARTED):
                answer.admitted[holder] = id
                if key[1:] in found.blocked:
                    answer.blocked.add(holder)
        taken = [(n, queue, id) for n, (id, _) in found.held.items() if found.named[n] != id]
        self._write.rows(session, _COLUMNS, taken)
        self._drop_unheld(session, queue, found)
        return answer

    def _look(
        self, session: Session, queue: str, names: Iterable[str], ids: set[str], *, locking: bool
    ) -> _Found:
        """Find who holds some locked keys, and which of `ids` are stored.

        A transaction that began earlier may read an old snapshot, so it needs `locking` reads.
        Those also keep a holder from starting before the changes of its duplicate are committed.
        """
        words = self._dialect.words
        params = {"queue_": queue, "names": words(names)}
        rows = session.rows(self._read_latest if locking else self._read, params)
        named = {name: id for name, id, _ in rows}
        blocked = {name for name, _, blocker in rows if blocker}
        # New ids are never read with a lock, because MySQL would lock the gaps where they belong.
        others = set(named.values()) - ids
        unlocked, locked = (ids, others) if locking else (ids | others, set())
        jobs = [
            job
            for statement, own in ((self._jobs, unlocked), (self._lock_jobs, locked))
            if own
            for job in session.rows(statement, params | {"ids": words(own)})
        ]
        holding = ((split(both)[0][1:], id, holds) for id, holds, both in jobs if holds)
        held = {name: (id, holds) for name, id, holds in holding if named.get(name) == id}
        return _Found(named, held, blocked, {job[0] for job in jobs})

    def _delete_replaced(
        self, session: Session, queue: str, found: _Found, names: set[str]
    ) -> dict[str, tuple[int, int]]:
        """Delete the holders of these names that have not started, and return their signals."""
        held = ((name, *found.held[name]) for name in names & found.held.keys())
        replaced = {id: name for name, id, holds in held if holds == UNTIL_STARTED}
        if not replaced:
            return {}
        params = {"queue_": queue, "ids": self._dialect.words(replaced)}
        rows = session.rows(self._lock_unstarted, params)
        ids = {id for id, _, _ in rows}
        if ids:
            session.count(self._delete_jobs, {**params, "ids": self._dialect.words(ids)})
        for id in replaced.keys() - ids:  # A worker has just reserved it, which freed the key.
            del found.held[replaced[id]]
        return {id: (count, weight) for id, count, weight in rows if count}

    def _drop_unheld(self, session: Session, queue: str, found: _Found) -> None:
        unheld = ((name, id) for name, id in found.named.items() if name not in found.held)
        self.drop(session, ((queue, id, uniqueness.FREED + name) for name, id in unheld))

    def _by_queue(self, jobs: Iterable[Keyed]) -> Iterator[Params]:
        by_queue: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for queue, id, key in jobs:
            by_queue[queue].append((key[1:], id))
        for queue, pairs in sorted(by_queue.items()):
            names, ids = map(self._dialect.words, zip(*pairs, strict=True))
            yield {"queue_": queue, "names": names, "ids": ids}
