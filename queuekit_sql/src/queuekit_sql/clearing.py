"""Cancels, removes and revives jobs by the state that users see."""

from collections.abc import Collection, Mapping, Sequence

from queuekit.contracts import Attempts, State, StoredJob
from queuekit.contracts.uniqueness import STARTED, in_mode, takes_key
from queuekit_sql.holders import Admission, Claim
from queuekit_sql.inspecting import Inspecting
from queuekit_sql.key_and_group import UNTIL_FINISHED, has_started_debounced, hold_of
from queuekit_sql.rows import JobRow
from queuekit_sql.session import Session
from queuekit_sql.states import CANCELLED, FAILED, RUNNING, TERMINATED
from queuekit_sql.transaction import Statements, Transaction


class Clearing:
    def __init__(self, sql: Statements, inspecting: Inspecting) -> None:
        self._sql = sql
        self._inspecting = inspecting

    def cancel(
        self,
        session: Session,
        queue: str,
        ids: Sequence[str],
        states: Collection[State],
        terminate: bool,
    ) -> tuple[list[StoredJob], bool]:
        """Returns the jobs, and whether any of them has a lease."""
        transaction, rows = self._lock(session, queue, ids, states)
        leased = [row for row in rows if row.state == RUNNING]
        blockers = [row for row in leased if row.holds == UNTIL_FINISHED]
        blockers += (
            row
            for row in rows
            if has_started_debounced(row.key, row.state, row.holds, row.takes_key, row.cancelled)
        )
        self._sql.holders.block(session, [(queue, row.id, row.key) for row in blockers])
        self._sql.cancellations.add(session, ((queue, row.id) for row in leased))
        for row in rows:
            row.cancelled = TERMINATED if terminate else row.cancelled or CANCELLED
            row.holds, row.takes_key = 0, None
        transaction.write()
        chosen = [row.id for row in rows]
        jobs = self._inspecting.read(session, queue, chosen, small=True, now=transaction.now)
        return jobs, bool(leased)

    def remove(self, session: Session, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        if state == "running":
            return set()
        transaction, rows = self._lock(session, queue, ids, [state])
        transaction.delete(rows)
        transaction.ended(queue, rows)
        transaction.regroup(queue, rows)
        return {row.id for row in rows}

    def revive(
        self, session: Session, queue: str, attempts: Mapping[str, Attempts | None]
    ) -> set[str]:
        transaction, failed = self._lock(session, queue, list(attempts), ["failed"])
        failed = [row for row in failed if row.state == FAILED]
        admission = self._take_keys(session, queue, failed)
        rows = [r for r in failed if r.id not in admission.duplicates or r.key[0] == STARTED]
        for row in rows:
            row.enqueue(transaction.now, transaction.now)
            row.attempts = attempts[row.id]
            row.holds = hold_of(row.key) if row.id in admission.admitted else 0
            if row.id in admission.blocked:
                row.block()
        transaction.write()
        transaction.regroup(queue, rows)
        return {row.id for row in rows}

    def end_delay(self, session: Session, queue: str, ids: Sequence[str]) -> set[str]:
        transaction, rows = self._lock(session, queue, ids, ["delayed"])
        for row in rows:
            # The retry of an ordered group has kept its earlier place.
            row.enqueue(min(row.ready_at, transaction.now), transaction.now)
        transaction.write()
        transaction.regroup(queue, rows)
        return {row.id for row in rows}

    def _take_keys(self, session: Session, queue: str, failed: list[JobRow]) -> Admission:
        """A revived job never replaces a holder, so a debounced one asks as a unique one does."""
        claims = [
            Claim(row.id, in_mode(row.key, STARTED))
            for row in failed
            if takes_key(row.key) and not row.cancelled
        ]
        if not claims:
            return Admission()
        return self._sql.holders.admit(session, queue, claims, are_new=False, locking=True)

    def _lock(
        self, session: Session, queue: str, ids: Sequence[str], states: Collection[State]
    ) -> tuple[Transaction, list[JobRow]]:
        """Lock the jobs with their keys, and return those that are in one of `states`."""
        transaction, jobs = (
            Transaction(self._sql, session),
            dict.fromkeys((queue, id) for id in ids),
        )
        transaction.lock(jobs, ending=jobs)
        rows = (transaction.rows[job] for job in jobs if job in transaction.rows)
        return transaction, [row for row in rows if row.seen_as(transaction.now) in states]
