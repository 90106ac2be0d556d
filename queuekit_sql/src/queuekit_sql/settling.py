"""Makes a settlement in one transaction, or finds its conflicts and changes nothing."""

from collections.abc import Sequence

from msgspec.structs import replace

from queuekit.contracts import (
    Conflicts,
    Envelope,
    Outcome,
    Reserved,
    Settlement,
    Signal,
    Signalled,
    Unchanged,
    grouping,
    uniqueness,
)
from queuekit.contracts.queues import is_side_queue, main_queue
from queuekit_sql.history import History
from queuekit_sql.key_and_group import wants_key
from queuekit_sql.leases import Leases, worker_of
from queuekit_sql.results import Results
from queuekit_sql.rows import JobRow
from queuekit_sql.session import Session
from queuekit_sql.states import DELAYED, can_start, is_queued
from queuekit_sql.tables import micros
from queuekit_sql.transaction import Statements, Transaction


class Settling:
    """Most settlements only delete leased jobs and insert rows, so those are first tried without
    reading anything. Any other, or one that meets a conflict, locks and reads its jobs."""

    def __init__(self, sql: Statements, leases: Leases, results: Results, history: History) -> None:
        self._sql = sql
        self._leases = leases
        self._results = results
        self._history = history

    def settle(self, session: Session, settlement: Settlement) -> tuple[Conflicts, set[str]]:
        """Also returns the queues in which a reserve may now find something new."""
        queue, main = settlement.queue, main_queue(settlement.queue)
        if self._sql.dialect.name == "postgresql" and _only_saves_steps(settlement):
            kept = [outcome.job for outcome in settlement.outcomes]
            if self._leases.save(session, kept, settlement.signals):
                return Conflicts(), set()
        special = [job for job in settlement.done if job.key or job.group or job.cancelled]
        limited = [job for job in special if grouping.has_limits(job.group)]
        keys = [(queue, job.id, job.key) for job in special if job.key]
        is_simple = _only_deletes_and_inserts(settlement) and not any(j.cancelled for j in special)
        if is_simple and self._fits_one_statement(settlement) and not (keys or limited):
            if self._leases.finish(session, queue, settlement.done, settlement.history):
                return Conflicts(), set()
            is_simple = False
        changed = {job.queue for job in settlement.jobs if can_start(job)}
        changed.update(job.queue for job in limited)
        if is_simple and self._delete_done(session, settlement, keys):
            self._sql.group_events.settled(session, settlement)
            self._sql.pushing.push(session, settlement.jobs)
        elif not special and (woken := self._end_members(session, settlement)) is not None:
            changed |= woken
        else:
            transaction = Transaction(self._sql, session)
            _lock(transaction, settlement)
            conflicts = _find_conflicts(transaction, settlement)
            conflicts.taken = self._results.taken(session, main, settlement.results)
            if conflicts:
                session.rollback()
                return conflicts, set()
            self._change_jobs(session, transaction, settlement)
            changed |= transaction.changed_queues
        self._results.write(session, main, settlement.results)
        if settlement.history:
            self._history.add(session, main, settlement.history)
        return Conflicts(), changed

    def signal(self, session: Session, signals: Sequence[Signal]) -> tuple[Signalled, set[str]]:
        """Deliver signals without a settlement. It also returns the queues, as `settle` does."""
        transaction = Transaction(self._sql, session)
        transaction.lock({(signal.queue, signal.id) for signal in signals})
        return transaction.deliver(signals), transaction.changed_queues

    def _fits_one_statement(self, settlement: Settlement) -> bool:
        has_more = settlement.jobs or settlement.results
        return self._sql.dialect.name == "postgresql" and bool(settlement.done) and not has_more

    def _delete_done(
        self, session: Session, settlement: Settlement, keys: Sequence[tuple[str, str, str]]
    ) -> bool:
        """Begin, and delete the jobs that are done. On a conflict, or if other jobs wait for one of
        them, roll back and return False."""
        session.begin()
        blocks_none = self._sql.holders.lock_stored(session, keys)
        if not (blocks_none and self._leases.delete(session, settlement.queue, settlement.done)):
            session.rollback()
            return False
        self._sql.holders.drop(session, keys)
        return True

    def _end_members(self, session: Session, settlement: Settlement) -> set[str] | None:
        """Delete jobs that signal only their batches, and return the queues of those that wake.

        It reads only the batches' rows. For any other settlement, or on a conflict, it changes
        nothing and returns None.
        """
        batches = {(signal.queue, signal.id) for signal in settlement.signals}
        is_of_members = batches and all(is_side_queue(queue) for queue, _ in batches)
        if not is_of_members or is_side_queue(settlement.queue) or settlement.jobs:
            return None
        if not _only_deletes_and_inserts(replace(settlement, signals=())):
            return None
        transaction = Transaction(self._sql, session)
        transaction.lock(batches)
        if batches <= transaction.rows.keys() and self._leases.delete(
            session, settlement.queue, settlement.done
        ):
            transaction.deliver(settlement.signals)
            return transaction.changed_queues
        session.rollback()
        return None

    def _change_jobs(
        self, session: Session, transaction: Transaction, settlement: Settlement
    ) -> None:
        queue, rows = settlement.queue, transaction.rows
        outcomes = {rows[queue, outcome.job.id]: outcome for outcome in settlement.outcomes}
        removed = [rows[queue, id] for id in settlement.removed]
        deleted = [*(rows[queue, job.id] for job in settlement.done), *removed]
        replaced = {row: _successor(row, each) for row, each in outcomes.items() if each.successor}
        transaction.consume(queue, settlement.consumed)
        transaction.delete([*deleted, *replaced], keep_signals=replaced)
        for row, outcome in outcomes.items():
            _apply(row, outcome, transaction.now)
        transaction.write()
        failed = [row for row, outcome in outcomes.items() if outcome.action == "fail"]
        transaction.ended(queue, [*deleted, *replaced, *failed])
        if removed:
            transaction.regroup(queue, removed)
        given_up = [each for each in settlement.outcomes if each.action != "keep"]
        if any(map(_frees_work, given_up)):
            transaction.changed_queues.add(queue)
        self._sql.group_events.settled(session, settlement)
        if pushed := [*replaced.values(), *settlement.jobs]:
            self._push(session, transaction, settlement, pushed, list(replaced))
        starting = ((queue, each.job.id) for each in given_up if each.wait or each.successor)
        started = [transaction.rows[job] for job in starting if job in transaction.rows]
        transaction.deliver(settlement.signals, started)

    def _push(
        self,
        session: Session,
        transaction: Transaction,
        settlement: Settlement,
        jobs: list[Envelope],
        replaced: list[JobRow],
    ) -> None:
        """Push successors and new jobs, and read again those that matter to signals."""
        self._sql.pushing.push(session, jobs)
        signalled = {(row.queue, row.id): row for row in replaced if row.signal_count}
        targets = {(signal.queue, signal.id) for signal in settlement.signals}
        if not any(job.key for job in jobs):  # Only a job with a key can replace a stored one.
            targets &= {(job.queue, job.id) for job in jobs}
        transaction.lock_again(targets | signalled.keys())
        for job, old in signalled.items():
            if row := transaction.rows.get(job):
                row.signal_count, row.signal_weight = old.signal_count, old.signal_weight
        self._sql.signals.delete_all(session, signalled.keys() - transaction.rows.keys())


def _only_deletes_and_inserts(settlement: Settlement) -> bool:
    return not (
        settlement.outcomes
        or settlement.removed
        or settlement.consumed
        or settlement.signals
        or any(job.key for job in settlement.jobs)
        or any(result.exclusive for result in settlement.results)
    )


def _only_saves_steps(settlement: Settlement) -> bool:
    """Whether it keeps some leases as they are, and just gives each job signals without weight."""
    queue, outcomes, signals = settlement.queue, settlement.outcomes, settlement.signals
    return (
        bool(signals)
        and settlement == Settlement(queue, outcomes=outcomes, signals=signals)
        and all(each.action == "keep" and each.attempts is None for each in outcomes)
        and all(each.name and not each.weight and each.queue == queue for each in signals)
        and {each.id for each in signals} == {each.job.id for each in outcomes}
    )


def _lock(transaction: Transaction, settlement: Settlement) -> None:
    queue, outcomes = settlement.queue, settlement.outcomes
    ending: list[Reserved] = [*settlement.done]
    ending += [outcome.job for outcome in outcomes if outcome.action in ("fail", "replace")]
    deleted = {(queue, id) for id in (*(job.id for job in ending), *settlement.removed)}
    signalled = {(signal.queue, signal.id) for signal in settlement.signals}
    others = {(queue, outcome.job.id) for outcome in outcomes}
    others |= {(queue, id) for id, _ in settlement.consumed}
    keys = [(queue, job.id, job.key) for job in ending if job.key]
    for job in (*(each.successor for each in outcomes if each.successor), *settlement.jobs):
        # A waiting job needs its key only if this same write can end its wait.
        may_start = is_queued(job) or (job.queue, job.id) in signalled or (queue, job.id) in deleted
        if job.key and wants_key(job) and may_start:
            keys.append((job.queue, job.id, job.key))
    leases = settlement.done or [outcome.job for outcome in outcomes]
    worker = worker_of(leases[0]) if leases else ""
    transaction.lock(deleted | others | signalled, ending=deleted, keys=keys, worker=worker)


def _find_conflicts(transaction: Transaction, settlement: Settlement) -> Conflicts:
    queue, rows, conflicts = settlement.queue, transaction.rows, Conflicts()
    leases = [(job, True) for job in settlement.done]
    leases += [(outcome.job, outcome.action != "keep") for outcome in settlement.outcomes]
    for job, gives_up_lease in leases:
        row = rows.get((queue, job.id))
        if row is None or row.token != job.token:
            conflicts.stale.add(job.id)
        elif row.cancelled and gives_up_lease and not job.cancelled:
            conflicts.cancelled.add(job.id)
    for id in settlement.removed:
        row = rows.get((queue, id))
        if row is None or row.seen_as(transaction.now) == "running":
            conflicts.stale.add(id)
    for seen in settlement.unchanged:
        if (row := rows.get((queue, seen.id))) and seen != _as_it_is(row, transaction.now):
            conflicts.stale.add(seen.id)
    targets = {(signal.queue, signal.id) for signal in settlement.signals}
    pushed = {(job.queue, job.id) for job in settlement.jobs}
    conflicts.absent = {id for _, id in targets - rows.keys() - pushed}
    return conflicts


def _as_it_is(row: JobRow, now: int) -> Unchanged:
    state = row.seen_as(now)
    at = row.ready_at if row.wait and state == "waiting" else row.at
    stamp = uniqueness.dispatched_at(row.key)
    return Unchanged(row.id, state, at / 1e6, bool(row.cancelled), row.signal_count or 0, stamp)


def _frees_work(outcome: Outcome) -> bool:
    """Whether a reserve may find something new after a lease has been given up like this."""
    has_deadline = outcome.wait is not None and outcome.wait.seconds is not None
    return outcome.action in ("release", "replace") or has_deadline or bool(outcome.job.group)


def _apply(row: JobRow, outcome: Outcome, now: int) -> None:
    if outcome.attempts is not None:
        row.attempts = outcome.attempts
    if outcome.action == "fail":
        row.fail(now)
    elif outcome.action == "wait" and outcome.wait:
        row.suspend(outcome.wait, now)
    elif outcome.action == "release":
        due = now + micros(outcome.delay or 0)
        keeps_place = outcome.delay is None or grouping.is_ordered(row.group)
        row.enqueue(row.ready_at if keeps_place else due, now)
        if due > now:  # A job of an ordered group keeps its place in `ready_at` meanwhile.
            row.state, row.at = DELAYED, due


def _successor(row: JobRow, outcome: Outcome) -> Envelope:
    """The outcome's successor, which takes the job's place unless it has a time of its own."""
    job = outcome.successor
    assert job is not None
    has_own_time = job.delay or job.at is not None or job.wait
    return job if has_own_time else replace(job, at=row.ready_at / 1e6)
