"""Stores a transaction's jobs before its COMMIT, when they cannot be written in its database.

They wait in their own store, as `lifecycle.uncommitted` describes. While that is down, they wait as
outbox rows in the next failover connection.
"""

import logging
import threading
from collections.abc import Sequence
from functools import partial

from queuekit.contracts import Envelope
from queuekit.contracts.batching import batches
from queuekit.dispatch import (
    after_commit,
    failover,
    ordering,
    outbox_rows,
    outbox_workflows,
    placement,
)
from queuekit.dispatch.commit_steps import Release, ReleaseRows, Remove, RemoveRows
from queuekit.errors import ConnectionFailed
from queuekit.lifecycle import starting, uncommitted
from queuekit.settings.connections import Connection
from queuekit.transactions import databases, joining
from queuekit.transactions.databases import JoinedConnection
from queuekit.transactions.held import describe_jobs

log = logging.getLogger("queuekit")


class WaitingJobs:
    """One transaction's jobs for one connection."""

    def __init__(self, connection: Connection, jobs: Sequence[Envelope]) -> None:
        self._connection, self._primary = connection, connection.primary
        self._jobs = uncommitted.awaiting_commit(jobs, 2 * connection.lease)
        self._store: Connection | None = None
        """The store in which they all wait for their release."""
        self._outbox: Connection | None = None
        """The fallback in which they are rows."""
        self._touched: set[Connection] = set()
        """The stores that may have some of them."""
        self._removed = False
        self._writing = threading.Lock()

    def store(self, joined: JoinedConnection, prepared: bool) -> None:
        def store_in(member: Connection) -> None:
            if member is self._primary or prepared or not placement.shares(member, joined):
                _refuse_if_locked(member)
                joined.wait(partial(self._push, member))
            else:  # This fallback is the transaction's own database, so it serves as an outbox.
                rows = outbox_rows.wrap_all(self._jobs, self._primary.name, in_transaction=True)
                databases.sharing(member).push_on(joined, batches(rows))
            self._outbox = None if member is self._primary else member

        if self._connection.fallbacks:
            failover.try_in_turn(self._connection, store_in)
        else:
            store_in(self._primary)

    def _push(self, member: Connection) -> None:
        """Store the waiting jobs in this member, unless they have been removed already.

        Under asyncio this runs on another thread, and goes on even if the caller is cancelled. The
        lock makes a removal wait for it.
        """
        with self._writing:
            if self._removed:
                return
            if member is not self._primary:
                self._touched.add(member)
                outbox_workflows.push_rows(member.backend, self._jobs, self._primary.name)
            else:
                self._push_to_primary()
            self._store = member

    def _push_to_primary(self) -> None:
        store, may_erase = self._primary.backend, not self._connection.fallbacks
        try:
            for unit, is_workflow in starting.units(self._jobs):
                if is_workflow:
                    self._touched.add(self._primary)
                    starting.store_whole(store, unit, may_erase=may_erase)
                    continue
                for batch in batches(unit):
                    store.push(batch)
                    self._touched.add(self._primary)
        except BaseException as error:
            if not isinstance(error, ConnectionFailed):
                self._touched.add(self._primary)
            raise

    def release(self) -> None:
        if self._outbox:
            ordering.after_rows(self._primary, self._outbox, self._jobs)
        if self._store is self._primary:
            after_commit.submit(self._primary, Release(), self._jobs)
        elif self._store:
            step = ReleaseRows(self._primary)
            after_commit.submit(self._store, step, uncommitted.first_jobs(self._jobs))

    def remove(self) -> None:
        self._removed = True
        if self._writing.acquire(blocking=False):
            self._writing.release()
            self._remove_everywhere()
        else:
            after_commit.when_possible(self._primary, self._remove_after_the_push)

    def _remove_after_the_push(self) -> None:
        with self._writing:
            self._remove_everywhere()

    def _remove_everywhere(self) -> None:
        for store in self._touched:
            if store is self._primary:
                # If it has just failed, the caller should not have to wait for it again.
                step = Remove(blocks=store is not self._store)
                after_commit.submit(store, step, self._jobs)
            else:
                after_commit.submit(store, RemoveRows(self._primary), self._jobs)

    def leave_unknown(self) -> None:
        if self._store:
            log.error(
                "It is unknown whether a transaction has committed, so %s will not run, and will "
                "be kept as failed. If its data is there, run `queuekit retry` with these ids.",
                describe_jobs(uncommitted.first_jobs(self._jobs), len(self._jobs)),
            )


def _refuse_if_locked(store: Connection) -> None:
    """Raise if a push would wait for a SQLite lock that the caller holds through this commit."""
    holder = joining.locking(store, joining.open_here()) if store.kind == "database" else None
    if holder and holder.wrote:
        raise ConnectionFailed(
            f"Another of the caller's transactions holds the lock on {store.backend.address}. "
            "Dispatch in that one with .options(transaction=...), or give the queue a file of its "
            "own."
        )
