"""One transaction's changes to some jobs, with all that follows for their keys, groups and signals.

It locks unique keys first, then the batches that it signals, and then all its jobs. The changes are
made to the rows in Python, and written back a batch at a time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from sqlalchemy import select

from queuekit.contracts import Signal, Signalled, uniqueness
from queuekit.contracts.queues import is_side_queue
from queuekit_sql import key_and_group, states
from queuekit_sql.by_order import in_range
from queuekit_sql.cancellations import Cancellations
from queuekit_sql.dialects import Dialect
from queuekit_sql.holders import Admission, Claim, Keyed
from queuekit_sql.pushing import Pushing
from queuekit_sql.rows import JobId, JobRow
from queuekit_sql.session import Session
from queuekit_sql.signals import Signals, path_of
from queuekit_sql.states import BLOCKED, CANCELLED, READY


class Statements:
    """What a `Transaction` runs."""

    def __init__(self, dialect: Dialect, pushing: Pushing) -> None:
        job = dialect.tables.jobs.c
        self.dialect = dialect
        self.pushing = pushing
        self.rows = pushing.rows
        self.holders = pushing.holders
        self.group_events = pushing.group_events
        self.signals = Signals(dialect)
        self.cancellations = Cancellations(dialect)
        blocked = select(job.id, job.key_and_group).where(in_range(dialect, BLOCKED))
        self.blocked = dialect.compile(dialect.by_order(blocked))


class Transaction:
    def __init__(self, sql: Statements, session: Session) -> None:
        self._sql, self._session = sql, session
        self.rows: dict[JobId, JobRow] = {}
        """The locked jobs that are still stored."""
        self.changed_queues: set[str] = set()
        """The queues in which a reserve may now find something new."""

    @cached_property
    def now(self) -> int:
        return self._sql.dialect.read_clock(self._session)

    def lock(
        self,
        jobs: Collection[JobId],
        *,
        ending: Collection[JobId] = (),
        keys: Iterable[Keyed] = (),
        worker: str = "",
    ) -> None:
        """Begin, and lock the jobs. This must be the transaction's first step.

        It also locks `keys`, the keys of the jobs that are `ending`, and those that waiting jobs
        will take. Only a job's row tells its key, so it starts again if it finds a new one.
        """
        known = set(keys)
        # Many workers signal a batch, and one may freeze while it has that row locked. Waiting for
        # it before taking any leased row lets this worker go on renewing its leases meanwhile.
        shared = {job for job in jobs if is_side_queue(job[0])} if worker else set()
        while True:
            self._session.begin()
            self._sql.holders.lock(self._session, known)
            if len(shared) < len(jobs):
                self._sql.rows.lock(self._session, shared)
            self.rows = self._sql.rows.lock(self._session, jobs, worker)
            keyed = (row for job, row in self.rows.items() if row.takes_key or job in ending)
            needed = set(_keys(keyed))
            if needed <= known:
                return
            known |= needed
            self._session.rollback()

    def lock_again(self, jobs: Collection[JobId]) -> None:
        """Read jobs that a push in this transaction may have stored or replaced."""
        for job in jobs:
            self.rows.pop(job, None)
        self.rows |= self._sql.rows.lock(self._session, jobs)

    def write(self) -> None:
        self._sql.rows.write(self._session, self.rows.values())

    def delete(self, rows: Collection[JobRow], *, keep_signals: Collection[JobRow] = ()) -> None:
        """Delete jobs. The caller then calls `ended`."""
        self._sql.rows.delete(self._session, rows)
        signalled = [(r.queue, r.id) for r in rows if r.signal_count and r not in keep_signals]
        self._sql.signals.delete_all(self._session, signalled)
        for row in rows:
            del self.rows[row.queue, row.id]

    def ended(self, queue: str, rows: Collection[JobRow]) -> None:
        """Free the keys of jobs whose deletion or failure has been written."""
        cancelled = [row for row in rows if row.cancelled]
        self._sql.cancellations.drop(self._session, ((queue, row.id) for row in cancelled))
        if keys := {row.id: row.key for row in rows if row.may_block}:
            self._unblock(queue, self._sql.holders.unblock(self._session, queue, keys))
        self._sql.holders.drop(self._session, _keys(rows))

    def regroup(self, queue: str, rows: Iterable[JobRow]) -> None:
        """Tell the groups of jobs that have become ready again, or were removed."""
        self._sql.group_events.returned(self._session, queue, {row.group for row in rows})
        self.changed_queues.add(queue)

    def consume(self, queue: str, signals: Iterable[tuple[str, str]]) -> None:
        """Delete signals of locked jobs, given by id and name."""
        owners = {
            path_of(queue, id, name): row
            for id, name in signals
            if (row := self.rows.get((queue, id))) and row.signal_count
        }
        weights = self._sql.signals.weights(self._session, owners)
        self._sql.signals.delete(self._session, weights)
        for path, weight in weights.items():
            owners[path].count_signal(weight, -1)

    def deliver(self, signals: Sequence[Signal], started: Iterable[JobRow] = ()) -> Signalled:
        """Deliver signals to locked jobs, end the waits that are over, and write every row.

        `started` are jobs whose wait has just begun, and may be over by their earlier signals.
        """
        answer = Signalled(set(), {})
        woken = dict.fromkeys(row for row in started if self._wakes(row))
        signalled_again: set[JobId] = set()
        stored, new = self._stored(signals), []
        for signal in signals:
            if (row := self.rows.get((signal.queue, signal.id))) is None:
                answer.absent.add(signal.id)
                continue
            if signal.name and (path := path_of(row.queue, row.id, signal.name)) not in stored:
                stored.add(path)
                new.append(signal)
                row.count_signal(signal.weight)
            if row in woken:
                signalled_again.add((row.queue, row.id))
            elif self._wakes(row, whatever_its_weight=not signal.name):
                woken[row] = None
        self._sql.signals.insert(self._session, new)
        duplicates = self._take_keys([row for row in woken if row.takes_key])
        answer.duplicates = {id: holder for (_, id), holder in duplicates.items()}
        # A duplicate is gone from the moment that its wait ends, so a later signal finds no job.
        answer.absent |= {id for _, id in signalled_again & duplicates.keys()}
        self._enqueued([row for row in woken if self.rows.get((row.queue, row.id)) is row])
        return answer

    def _stored(self, signals: Sequence[Signal]) -> set[str]:
        """The paths of those that are stored already."""
        paths = {
            path_of(signal.queue, signal.id, signal.name)
            for signal in signals
            if signal.name
            and (row := self.rows.get((signal.queue, signal.id)))
            and row.signal_count
        }
        return set(self._sql.signals.weights(self._session, paths))

    def _wakes(self, row: JobRow, *, whatever_its_weight: bool = False) -> bool:
        """End the job's wait if it has one that is over, and say whether it had."""
        wait = row.current_wait(self.now) if row.wait else None
        if wait is None or not (whatever_its_weight or (row.signal_weight or 0) >= wait.weight):
            return False
        row.enqueue(states.ready_after(wait, self.now), self.now)
        return True

    def _take_keys(self, rows: list[JobRow]) -> dict[JobId, str]:
        """Let woken jobs take their keys as pushed ones do, and return the duplicates."""
        by_queue: dict[str, dict[str, JobRow]] = defaultdict(dict)
        for row in rows:
            by_queue[row.queue][row.id] = row
        if rows:
            self.write()  # A holder that is replaced may have just been given a signal.
        duplicates: dict[JobId, str] = {}
        for queue, own in by_queue.items():
            claims = [Claim(r.id, r.key, r.at if r.state == READY else None) for r in own.values()]
            admission = self._sql.holders.admit(
                self._session, queue, claims, are_new=False, locking=True
            )
            self._apply(queue, own, admission)
            duplicates |= {(queue, id): holder for id, holder in admission.duplicates.items()}
        return duplicates

    def _apply(self, queue: str, woken: dict[str, JobRow], admission: Admission) -> None:
        """Delete the duplicates, and move each that replaces a holder to that holder's id."""
        admitted = {woken[own_id]: id for id, own_id in admission.admitted.items()}
        moved = {row: id for row, id in admitted.items() if row.id != id}
        replaced = {woken[id] for id in moved.values() if id in woken}
        signals = {row.id: (row.signal_count, row.signal_weight) for row in replaced}
        outdated = {woken[id] for id in admission.outdated}
        dropped = [row for row in woken.values() if row not in admitted and row not in outdated]
        self.delete(dropped, keep_signals=replaced)
        for row in outdated:
            row.cancelled, row.takes_key = CANCELLED, None
        own_signals = [(queue, row.id) for row in moved if row.signal_count]
        self._sql.signals.delete_all(self._session, own_signals)
        for row, id in admitted.items():
            row.holds, row.takes_key = key_and_group.hold_of(row.key), None
            if id in admission.places:
                row.enqueue(admission.places[id], max(self.now, admission.places[id]))
            if id in admission.blocked:
                row.block()
        for row, id in moved.items():
            inherited = admission.signals.get(id) or signals.get(id, (None, None))
            row.signal_count, row.signal_weight = inherited
            self.rows[queue, id] = self.rows.pop((queue, row.id))
        self._sql.rows.rename(self._session, moved)

    def _unblock(self, queue: str, names: set[str]) -> None:
        """Let the jobs go on that waited for the blocker of one of these keys."""
        if not names:
            return
        blocked = self._session.rows(self._sql.blocked, {"queue_": queue})
        keys = ((id, key_and_group.split(both)[0]) for id, both in blocked)
        jobs = {(queue, id) for id, key in keys if uniqueness.name_of(key) in names}
        self.lock_again(jobs)
        rows = [row for job in jobs if (row := self.rows.get(job)) and row.state == BLOCKED]
        for row in rows:
            row.enqueue(row.at, self.now)
        self._enqueued(rows)

    def _enqueued(self, rows: list[JobRow]) -> None:
        """Write every row, and announce those that have joined their queues as a push would."""
        self.write()
        queued = [row for row in rows if row.state != BLOCKED]
        self._sql.group_events.pushed(self._session, (row for row in queued if row.group))
        self.changed_queues.update(row.queue for row in queued)


def _keys(rows: Iterable[JobRow]) -> list[Keyed]:
    return [(row.queue, row.id, row.key) for row in rows if row.key]
