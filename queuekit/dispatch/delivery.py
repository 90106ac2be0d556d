"""Takes a transaction's jobs through its commit.

Before COMMIT, each job is stored in the first of these places that is available:

1. its queue's table, if that is in the transaction's database;
2. the outbox, if that is;
3. its own store, as a job that waits for the commit (see `without_outbox`).
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from queuekit.contracts import Envelope
from queuekit.contracts.batching import batches
from queuekit.contracts.uniqueness import takes_key
from queuekit.dispatch import (
    after_commit,
    inline,
    ordering,
    outbox_rows,
    outbox_upkeep,
    outbox_writing,
    placement,
)
from queuekit.dispatch.commit_steps import Push, PushRows, StartWorkflows
from queuekit.dispatch.handle import answer
from queuekit.dispatch.pushing import push_all
from queuekit.dispatch.without_outbox import WaitingJobs
from queuekit.errors import BackendFull, ConnectionFailed, OutcomeUnknown
from queuekit.jobs.secrets import log_exception
from queuekit.lifecycle import starting
from queuekit.settings.connections import Connection
from queuekit.transactions import databases
from queuekit.transactions.databases import JoinedConnection
from queuekit.transactions.held import Await, Held

_USABLE_PART = 0.7
"""The share of `outbox_rows.hold` in which the producer may still start a push.

The rest is left for the push to finish and delete its rows, before a relay can take them.
"""
_BLIND_WAKES = (0.02, 0.2)
"""Seconds after which to wake workers for jobs on a psycopg connection, which reports no commit."""


class Delivery:
    """Implements `transactions.held.Delivery`, where its methods are described."""

    def __init__(self, held: Sequence[Held]) -> None:
        self._jobs: dict[Connection, list[Envelope]] = {}
        for each in held:
            self._jobs.setdefault(each.connection, []).extend(each.jobs)
        self._tables: dict[Connection, Connection] = {}
        """For each connection, the store in whose table the transaction has inserted its jobs."""
        self._waiting: dict[Connection, WaitingJobs] = {}
        self._written_at = 0.0
        self._behind: set[Connection] = set()
        """The connections to which an earlier job whose order matters was still on its way."""

    def write(self, joined: JoinedConnection, *, prepared: bool = False) -> None:
        self._put_in_order()
        elsewhere = self._stored() if prepared else self._write_to_queues(joined, held=True)
        if not elsewhere:
            return
        insert = partial(self._insert, joined, elsewhere, True)
        if not prepared and (table := outbox_writing.write(joined, insert)):
            self._tables |= dict.fromkeys(elsewhere, table)
            return
        try:
            with _explaining_the_rollback():
                for connection in elsewhere:
                    self._write_without_outbox(connection, joined, prepared)
        except BaseException:
            self.roll_back()
            raise

    def _write_without_outbox(
        self, connection: Connection, joined: JoinedConnection, prepared: bool
    ) -> None:
        if connection.primary.kind == "stand-in":
            return  # A test's store is never down, and does not outlive the process.
        # A queue that could not be asked earlier may be in this very database after all.
        if not (prepared or connection.fallbacks) and databases.ask(connection, joined):
            self._insert(joined, [connection], True, connection)
            self._tables[connection] = connection
        else:
            waiting = self._waiting[connection] = WaitingJobs(connection, self._jobs[connection])
            waiting.store(joined, prepared)

    def write_for_workers(self, joined: JoinedConnection, psycopg: object) -> list[Connection]:
        refused = [
            each
            for each in self._jobs
            if each.kind == "sync"
            or not (placement.holds_queue(each, joined) or outbox_writing.find(joined))
        ]
        if not refused:
            for connection, jobs in self._jobs.items():
                ordering.before_rows(connection.primary, jobs)
            self._put_in_order()
            elsewhere = self._write_to_queues(joined, held=False)
            if elsewhere and (table := outbox_writing.find(joined)):
                self._insert(joined, elsewhere, False, table)
                self._tables |= dict.fromkeys(elsewhere, table)
            self._leave_to_workers(psycopg)
        return refused

    def _put_in_order(self) -> None:
        for connection, jobs in self._jobs.items():
            ordering.stamp_for_commit(jobs)
            if ordering.is_behind(connection.primary):
                self._behind.add(connection)

    def _stored(self) -> list[Connection]:
        return [each for each in self._jobs if each.kind != "sync"]

    def _write_to_queues(self, joined: JoinedConnection, *, held: bool) -> list[Connection]:
        """Insert the jobs whose queues are in this database, and return the other connections."""
        self._written_at = time.monotonic()  # This is no later than the start of any hold.
        stored = self._stored()
        self._tables = {
            each: each.primary for each in stored if placement.holds_queue(each, joined)
        }
        for connection, table in self._tables.items():
            self._insert(joined, [connection], held, table)
        return [each for each in stored if each not in self._tables]

    def _insert(
        self, joined: JoinedConnection, connections: list[Connection], held: bool, table: Connection
    ) -> None:
        """Insert these connections' jobs into `table`, inside the application's transaction.

        With `held`, workers leave the outbox rows to this process for a while.
        """
        rows: list[Envelope] = []
        for connection in connections:
            direct, relayed = self._split(connection, table)
            rows += starting.all_started(direct)
            if relayed:
                hold = outbox_rows.hold(connection) if held else 0
                rows += outbox_rows.wrap_all(relayed, connection.primary.name, hold)
        databases.sharing(table).push_on(joined, batches(rows))

    def send(self, await_: Await | None = None) -> None:
        for connection, jobs in self._jobs.items():
            if table := self._tables.get(connection):
                direct, relayed = self._split(connection, table)
                if direct:
                    outbox_upkeep.wake(table, {job.queue for job in direct})
                if relayed:
                    self._push_rows(connection, relayed, table)
            elif waiting := self._waiting.get(connection):
                waiting.release()
            elif connection.kind != "sync":
                _push_unwritten(connection, jobs, await_)

    def _push_rows(self, connection: Connection, jobs: list[Envelope], outbox: Connection) -> None:
        deadline = self._written_at + outbox_rows.hold(connection) * _USABLE_PART
        outbox_upkeep.watch(outbox)
        # They never go to a fallback. That may be the outbox, where each would find its own row.
        for unit, is_workflow in starting.units(jobs):
            step = StartWorkflows(outbox) if is_workflow else PushRows(outbox)
            after_commit.submit(connection.primary, step, unit, deadline)

    def send_regardless(self, *, locked: bool) -> None:
        for connection, jobs in self._jobs.items():
            after_commit.submit(connection, Push(blocks=locked), jobs)

    def _leave_to_workers(self, psycopg: object) -> None:
        for connection, table in self._tables.items():
            direct, relayed = self._split(connection, table)
            queues = {job.queue for job in direct}
            if relayed:
                queues.add(outbox_rows.OUTBOX + connection.primary.name)
                outbox_upkeep.watch(table)
                ordering.after_rows(connection.primary, table, relayed, psycopg)
            for delay in _BLIND_WAKES:
                outbox_upkeep.wake(table, queues, delay)

    def run_inline(self, await_: Await | None = None) -> None:
        for connection, jobs in self._jobs.items():
            if connection.kind != "sync":
                continue
            for unit, is_workflow in starting.units(jobs):
                for some in [list(unit)] if is_workflow else ([job] for job in unit):
                    answer(some, {})
                    first = some[0]
                    try:
                        await_(inline.await_all(some)) if await_ else inline.run_all(some)
                    except Exception:
                        text = "%s failed, after its transaction had committed."
                        log_exception(first, text, first.name)

    def roll_back(self) -> None:
        """Rows that were inserted in the transaction disappear with it."""
        while self._waiting:
            self._waiting.popitem()[1].remove()

    def leave_unknown(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1].leave_unknown()

    def _split(
        self, connection: Connection, table: Connection
    ) -> tuple[list[Envelope], list[Envelope]]:
        """The jobs that go straight into the table, and those that go there as outbox rows.

        A job takes its key only after the commit. Inside the transaction a conflict could abort
        it, and the job could be a duplicate of one that then starts before this data is visible.
        Later jobs of its queue and priority go the same way, to stay behind it. A workflow has no
        keys, and always goes straight in as a whole.

        A job whose order matters also goes as a row, if it could otherwise overtake an earlier one.
        """
        jobs = self._jobs[connection]
        if table is not connection.primary:
            return [], jobs
        is_behind = connection in self._behind
        if not (is_behind or any(takes_key(job.key) for job in jobs)):
            return jobs, []
        direct: list[Envelope] = []
        relayed: list[Envelope] = []
        behind_a_key = set()
        for unit, is_workflow in starting.units(jobs):
            if is_workflow:
                direct += unit
                continue
            for job in unit:
                if takes_key(job.key) and not job.delay:
                    behind_a_key.add((job.queue, job.priority))
                is_relayed = takes_key(job.key) or (job.queue, job.priority) in behind_a_key
                is_relayed |= is_behind and ordering.matters([job])
                (relayed if is_relayed else direct).append(job)
        return direct, relayed


def _push_unwritten(connection: Connection, jobs: list[Envelope], await_: Await | None) -> None:
    """Push jobs that no COMMIT has stored, as in a test or in a session without a database.

    This is an ordinary push, so its error goes to the caller.
    """

    def push() -> None:
        if error := push_all(connection, list(jobs)):
            raise error

    if await_:
        import asyncio

        await_(asyncio.to_thread(push))
    else:
        push()


@contextmanager
def _explaining_the_rollback() -> Iterator[None]:
    try:
        yield
    except (ConnectionFailed, OutcomeUnknown, BackendFull) as error:
        # Whatever has become of the write, the outcome of the transaction is known.
        kind = BackendFull if isinstance(error, BackendFull) else ConnectionFailed
        raise kind(
            f"{error} The transaction is rolled back, because its jobs cannot be stored with it."
        ) from error
