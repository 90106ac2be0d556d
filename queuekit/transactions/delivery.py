"""Takes a transaction's jobs through its commit: in the queue's table, the outbox, or memory."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from queuekit.contracts import Envelope
from queuekit.contracts.batching import batches
from queuekit.dispatch import inline, outbox_rows
from queuekit.dispatch.handle import answer
from queuekit.jobs.secrets import log_exception
from queuekit.lifecycle import starting
from queuekit.settings.connections import Connection
from queuekit.transactions import courier, outbox, placement, upkeep
from queuekit.transactions.callers import Observer
from queuekit.transactions.placement import Lender

log = logging.getLogger("queuekit")

LONGEST_HOLD = 10.0
_USABLE_PART = 0.7
"""Of a hold. The rest is for the push to end and its rows to be deleted."""
_BLIND_WAKES = (0.02, 0.2)
"""Seconds after which a commit that cannot be seen has probably happened."""


@dataclass(slots=True, eq=False)
class Held:
    """One dispatch's jobs for one connection."""

    connection: Connection
    jobs: list[Envelope]
    line: str = ""
    """The file and line that dispatched them."""
    job: Observer | None = None
    """The running job that dispatched them, if any."""
    handling: BaseException | None = None
    """The exception that this job was handling at the time, if any."""
    tick: int = 0
    last_savepoint: float = math.inf
    """A savepoint that began after this tick does not contain them, even if it is open."""


def describe(dispatches: Sequence[Held], most: int = 5) -> str:
    """The jobs, and the lines that dispatched them."""
    jobs = courier.describe([job for held in dispatches for job in held.jobs])
    lines = list(dict.fromkeys(held.line for held in dispatches))
    return f"{jobs}, dispatched at {', '.join(lines[:most])}{' and others' * (len(lines) > most)}"


class Delivery:
    """Call `write` just before COMMIT, and then `send` and `run_inline`, or else `fail`."""

    def __init__(self, held: Iterable[Held]) -> None:
        self._jobs: dict[Connection, list[Envelope]] = {}
        for each in held:
            self._jobs.setdefault(each.connection, []).extend(each.jobs)
        self._tables: dict[Connection, Connection] = {}
        self._written = 0.0

    def write(self, lender: Lender) -> None:
        """Insert the jobs in their queue's table, or else in the outbox if that can be used."""
        elsewhere = self._write_to_queues(lender, leased=True)
        if elsewhere and (
            table := outbox.write(lender, lambda it: self._insert(lender, it, elsewhere, True))
        ):
            self._tables |= dict.fromkeys(elsewhere, table)
            return
        # A queue that could not be asked may be in this very database, behind a login that fails
        # only for queuekit. Its jobs would then wait in memory for a push that never succeeds.
        for each in elsewhere:
            if not each.fallbacks and placement.shares_for_certain(each.primary, lender):
                self._insert(lender, each.primary, [each], True)
                self._tables[each] = each.primary

    def write_for_workers(self, lender: Lender) -> list[Connection]:
        """`write` for a commit that cannot be seen, so workers relay the outbox's rows at once.

        If that is not possible for some connections, nothing is written and they are returned.
        """
        refused = [
            each
            for each in self._jobs
            if each.kind == "sync"
            or not (placement.holds_queue(each, lender) or outbox.find(lender))
        ]
        if not refused:
            elsewhere = self._write_to_queues(lender, leased=False)
            if elsewhere and (table := outbox.find(lender)):
                self._insert(lender, table, elsewhere, False)
                self._tables |= dict.fromkeys(elsewhere, table)
        return refused

    def _write_to_queues(self, lender: Lender, *, leased: bool) -> list[Connection]:
        """Returns the connections whose queues are not in this database."""
        self._written = time.monotonic()  # no later than the database starts any hold
        stored = [each for each in self._jobs if each.kind != "sync"]
        self._tables = {
            each: each.primary for each in stored if placement.holds_queue(each, lender)
        }
        for connection, table in self._tables.items():
            self._insert(lender, table, [connection], leased)
        return [each for each in stored if each not in self._tables]

    def _insert(
        self, lender: Lender, table: Connection, connections: list[Connection], leased: bool
    ) -> None:
        rows: list[Envelope] = []
        for connection in connections:
            direct, relayed = self._split(connection, table)
            hold = _hold(connection) if leased else 0
            rows += [
                *starting.all_started(direct),
                *(outbox_rows.wrap(job, connection.primary.name, hold) for job in relayed),
            ]
        placement.sharing(table).push_on(lender, batches(rows))

    def send(self) -> None:
        """Raises nothing, because the commit has succeeded."""
        for connection, jobs in self._jobs.items():
            if table := self._tables.get(connection):
                direct, relayed = self._split(connection, table)
                if direct:
                    upkeep.wake(table, {job.queue for job in direct})
                if relayed:
                    deadline = self._written + _hold(connection) * _USABLE_PART
                    # Never to a fallback: that may be the outbox, where it would find its own row.
                    courier.send(connection.primary, relayed, table, deadline)
            elif connection.kind != "sync":
                courier.send(connection, jobs)

    def wake_blindly(self) -> None:
        """In place of `send`, when nothing will tell of the commit."""
        for connection, table in self._tables.items():
            direct, relayed = self._split(connection, table)
            queues = {job.queue for job in direct}
            if relayed:
                queues.add(outbox_rows.OUTBOX + connection.primary.name)
                upkeep.watch(table)
            for delay in _BLIND_WAKES:
                upkeep.wake(table, queues, delay)

    def run_inline(self, run: Callable[[list[Envelope]], None] = inline.run_all) -> None:
        for connection, jobs in self._jobs.items():
            if connection.kind != "sync":
                continue
            for unit, is_workflow in starting.units(jobs):
                for some in [list(unit)] if is_workflow else ([job] for job in unit):
                    answer(some, {})
                    first = some[0]
                    try:
                        run(some)
                    except Exception:
                        text = "%s failed, after its transaction had committed."
                        log_exception(first, text, first.name)

    def fail(self) -> None:
        """Rows share the commit's fate, whatever that was. Jobs in memory cannot."""
        unwritten = (jobs for each, jobs in self._jobs.items() if each not in self._tables)
        if jobs := [job for jobs in unwritten for job in jobs]:
            log.warning("Dropped %s: their commit raised an error.", courier.describe(jobs))

    def _split(
        self, connection: Connection, table: Connection
    ) -> tuple[list[Envelope], list[Envelope]]:
        """The jobs that go straight into the table, and those that go as parcels.

        A key is taken only after the commit. Inside it, a conflict could abort the transaction,
        and a job could be a duplicate of one that then starts before this data is visible.
        What follows it in its queue goes the same way, to stay behind it.
        """
        jobs = self._jobs[connection]
        if table is not connection.primary:
            return [], jobs
        direct: list[Envelope] = []
        relayed: list[Envelope] = []
        keyed_lines = set()
        for job in jobs:
            if job.key and not job.delay:
                keyed_lines.add((job.queue, job.priority))
            behind = keyed_lines and (job.queue, job.priority) in keyed_lines
            (relayed if job.key or behind else direct).append(job)
        return direct, relayed


def _hold(connection: Connection) -> float:
    return min(connection.lease, LONGEST_HOLD)
