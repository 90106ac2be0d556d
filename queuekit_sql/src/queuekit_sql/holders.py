"""Unique keys.

A row of `holders` is the lock on a key, and names the last job to take it. Whether that job still
holds the key is in the job's own row, so a reserve frees it without touching this table. For the
same reason, a debounced job that has started is entered as the row's `blocker` only when another
job takes the key, or when it is cancelled.

To avoid deadlocks, every transaction locks its keys before its jobs, by queue and then by name.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import bindparam, case, null, select

from queuekit.contracts.uniqueness import (
    DEBOUNCED,
    FINISHED,
    FREED,
    is_outdated,
    keeps_place,
    name_of,
)
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.key_and_group import UNTIL_STARTED, has_started_debounced, split
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline

_COLUMNS = ("name", "queue", "id")
Keyed = tuple[str, str, str]
"""The queue, id and key of a job."""


class Claim(NamedTuple):
    """A job that asks for its key."""

    id: str
    key: str
    place: int | None = None
    """When it became ready, if it is not delayed."""


class Admission(Struct):
    """What becomes of some jobs of one queue that ask for their keys."""

    admitted: dict[str, str] = {}
    """For each id under which a job is to be stored, that job's own id. The two differ for a
    debounced job that replaces the holder."""
    duplicates: dict[str, str] = {}
    outdated: set[str] = set()
    """The debounced jobs that are to be stored as cancelled."""
    blocked: set[str] = set()
    """Those of `admitted` that must wait for a blocker to end."""
    places: dict[str, int] = {}
    """Those of `admitted` that keep the place of a holder, and that place."""
    signals: dict[str, tuple[int, int]] = {}
    """The count and weight of the signals of each replaced holder that has any."""


class _Found(Struct):
    named: dict[str, str]
    """By name: the id in its row."""
    held: dict[str, Claim]
    """By name: the job that holds it."""
    blocked: set[str]
    """The names whose row has a blocker."""
    started: set[str]
    """The names whose row names a debounced job that has started."""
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
        self._lock_stored = compile(read.where(named).order_by(holder.name).with_for_update())
        self._drop = compile(
            dialect.by_id(table.delete(), table).where(own, holder.blocker == null())
        )
        chosen = dialect.keyed(jobs, job.id, "ids")
        facts = job.key_and_group, job.state, job.holds, job.takes_key, job.cancelled
        stored = dialect.by_id(select(job.id, *facts).where(chosen))
        self._jobs = compile(stored)
        self._lock_jobs = compile(stored.order_by(job.id).with_for_update())
        place = case((job.at <= dialect.now, job.at))
        unstarted = select(job.id, place, job.signal_count, job.signal_weight).with_for_update()
        unstarted = unstarted.where(chosen, job.holds == inline(UNTIL_STARTED)).order_by(job.id)
        self._lock_unstarted = compile(dialect.by_id(unstarted))
        self._delete_jobs = compile(dialect.by_id(jobs.delete().where(chosen)))

    def lock(self, session: Session, jobs: Iterable[Keyed]) -> None:
        """Lock these keys. One that has no row gets one, which names its first job."""
        ids: dict[tuple[str, str], str] = {}
        for queue, id, key in jobs:
            ids.setdefault((queue, name_of(key)), id)
        rows = [(name, queue, id) for (queue, name), id in sorted(ids.items())]
        self._lock.rows(session, _COLUMNS, rows)

    def lock_stored(self, session: Session, jobs: Sequence[Keyed]) -> bool:
        """A cheaper `lock` for a transaction that will only `drop` the keys of uncancelled jobs.

        Returns whether that is enough, which it is not if one of them is a blocker.
        """
        if self._dialect.name == "sqlite":  # It has one writer, and needs only the answer.
            jobs = [job for job in jobs if job[2][0] == DEBOUNCED]
        rows = (
            row for each in self._by_queue(jobs) for row in session.rows(self._lock_stored, each)
        )
        return {blocker for _, _, blocker in rows}.isdisjoint(id for _, id, _ in jobs)

    def drop(self, session: Session, ended: Iterable[Keyed]) -> None:
        """Delete the rows that still name these jobs, unless they have a blocker."""
        for params in self._by_queue(ended):
            session.count(self._drop, params)

    def block(self, session: Session, blockers: Iterable[Keyed]) -> None:
        rows = [(name_of(key), queue, id, id) for queue, id, key in blockers]
        self._block.rows(session, (*_COLUMNS, "blocker"), rows)

    def unblock(self, session: Session, queue: str, ended: dict[str, str]) -> set[str]:
        """Given the keys of jobs that end, by id, return the names that they blocked."""
        params = {"queue_": queue, "names": self._dialect.words(map(name_of, ended.values()))}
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
        claims: Sequence[Claim],
        *,
        are_new: bool,
        locking: bool,
    ) -> Admission:
        """Give locked keys to jobs in turn, and delete the holders that debounced jobs replace.

        If the jobs `are_new`, those that are already stored are skipped. The caller stores the
        admitted and the outdated jobs. See `_look` for `locking`.
        """
        ids = {claim.id for claim in claims} if are_new else set()
        found = self._look(session, queue, {name_of(c.key) for c in claims}, ids, locking=locking)
        claims = [claim for claim in claims if not (are_new and claim.id in found.stored)]
        answer = Admission()
        debounced = {name_of(claim.key) for claim in claims if claim.key[0] == DEBOUNCED}
        signals = self._lock_replaceable(session, queue, found, debounced)
        holders = {holder.id for holder in found.held.values()}
        for claim in claims:
            if claim.id not in answer.admitted:
                _decide(claim, found, answer)
        if replaced := holders & answer.admitted.keys():
            session.count(
                self._delete_jobs, {"queue_": queue, "ids": self._dialect.words(replaced)}
            )
            answer.signals = {id: signals[id] for id in replaced & signals.keys()}
        taken = {name: each.id for name, each in found.held.items() if found.named[name] != each.id}
        self._write.rows(session, _COLUMNS, [(name, queue, id) for name, id in taken.items()])
        self.block(session, [(queue, found.named[n], FREED + n) for n in found.started & {*taken}])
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
        found = _Found(named, {}, blocked, set(), {job[0] for job in jobs})
        for id, both, state, holds, takes_key, cancelled in jobs:
            if named.get(name := name_of(key := split(both)[0])) != id:
                continue
            if holds:
                found.held[name] = Claim(id, key)
            elif has_started_debounced(key, state, holds, takes_key, cancelled):
                found.started.add(name)
        return found

    def _lock_replaceable(
        self, session: Session, queue: str, found: _Found, names: set[str]
    ) -> dict[str, tuple[int, int]]:
        """Keep the holders of these names from starting, and note their places in `found`.

        Returns the count and weight of the signals of those that have any.
        """
        held = {name: found.held[name] for name in names & found.held.keys()}
        if not (
            wanted := {each.id: name for name, each in held.items() if each.key[0] != FINISHED}
        ):
            return {}
        params = {"queue_": queue, "ids": self._dialect.words(wanted)}
        rows = session.rows(self._lock_unstarted, params)
        for id, place, _, _ in rows:
            name = wanted.pop(id)
            found.held[name] = held[name]._replace(place=place)
        for name in wanted.values():  # A worker has just reserved it, which freed the key.
            if found.held.pop(name).key[0] == DEBOUNCED:
                found.started.add(name)
        return {id: (count, weight) for id, _, count, weight in rows if count}

    def _drop_unheld(self, session: Session, queue: str, found: _Found) -> None:
        unheld = found.named.keys() - found.held.keys() - found.started
        self.drop(session, ((queue, found.named[name], FREED + name) for name in unheld))

    def _by_queue(self, jobs: Iterable[Keyed]) -> Iterator[Params]:
        by_queue: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for queue, id, key in jobs:
            by_queue[queue].append((name_of(key), id))
        for queue, pairs in sorted(by_queue.items()):
            names, ids = map(self._dialect.words, zip(*pairs, strict=True))
            yield {"queue_": queue, "names": names, "ids": ids}


def _decide(claim: Claim, found: _Found, answer: Admission) -> None:
    """Add one job to the answer, and note in `found` who holds its key from now on."""
    name = name_of(claim.key)
    holder = found.held.setdefault(name, claim)
    if holder.id != claim.id:
        replaces = claim.key[0] == DEBOUNCED and holder.key[0] != FINISHED
        if replaces and is_outdated(claim.key, holder.key):
            answer.outdated.add(claim.id)
            return
        answer.duplicates[claim.id] = holder.id
        if not replaces:
            return
        answer.places.pop(holder.id, None)
        if holder.place is not None and keeps_place(claim.key):
            answer.places[holder.id] = holder.place
        found.held[name] = Claim(holder.id, claim.key, answer.places.get(holder.id, claim.place))
    answer.admitted[holder.id] = claim.id
    if name in found.blocked or name in found.started:
        answer.blocked.add(holder.id)
