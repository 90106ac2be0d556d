"""An application's transaction, as a framework reports it, with the jobs that wait for its end."""

import itertools
import logging
import sys
import threading
from collections.abc import Sequence
from typing import Any

from queuekit.contracts.sharing import Address
from queuekit.contracts.system import register_at_fork
from queuekit.transactions import callers
from queuekit.transactions.databases import JoinedConnection
from queuekit.transactions.held import Held, delivery_of, describe

log = logging.getLogger("queuekit")

next_sequence = itertools.count(1).__next__
"""Orders dispatches, savepoints and the beginnings of transactions."""

ABORTED = "a statement had failed, so the database rolled their transaction back"
ABANDONED = "their transaction was closed without a commit or a rollback"

_lock = threading.RLock()
"""Another thread can dispatch into a transaction while its owner ends it. This makes sure that
each such job is either seen by the owner or refused."""


def begin_savepoint() -> int:
    """The sequence number of a savepoint that the caller begins now."""
    callers.last_savepoint.set(now := next_sequence())
    return now


class Transaction:
    began: float = 0
    """Its sequence number, from when it was first seen."""
    held: Sequence[Held] = ()
    """In the order of dispatch."""
    regardless: Sequence[Held] = ()
    """Jobs that are no part of it, and cannot be stored before it gives up SQLite's lock."""
    users: Sequence[Any] = ()
    """The jobs, and their threads and tasks, that have used it."""
    wrote = False
    owner_unknown = False
    """Whether it began before queuekit was imported, in one of several threads or tasks."""
    ended_by: object = None
    """The identity of the caller that has begun its COMMIT or ROLLBACK."""
    over = False

    def joins(self) -> bool:
        """Whether a plain dispatch belongs in it."""
        raise NotImplementedError

    def rank(self) -> float:
        """The sequence number of its innermost explicit block, or 0."""
        raise NotImplementedError

    def addresses(self) -> list[Address]:
        raise NotImplementedError

    def usable_connections(self) -> list[JoinedConnection]:
        """Those of its connections that can be used here and now."""
        return []

    def locks_file(self) -> bool:
        """Whether it is open on SQLite, where it may shut every other writer out."""
        return False

    def is_cache(self) -> bool:
        """Whether all that it changes is in memory, and not in the application's database."""
        return False

    def in_block(self) -> bool:
        """Whether a `with` block is open that will commit it or roll it back."""
        return False

    def is_harmless(self) -> bool:
        """Whether it has only read, so that later code can use it and loses nothing with it."""
        return not self.joins()

    def needs_rollback(self) -> bool:
        """Whether the next code to use its session or connection would find it still open."""
        raise NotImplementedError

    async def roll_back(self, can_await: bool) -> None:
        """End it on behalf of the code that left it open. Suspends only if `can_await`."""
        raise NotImplementedError

    def used_by(self, caller: object) -> None:
        """Called in a thread or task that uses it for the first time, with its identity."""

    def is_open_to_caller(self) -> bool:
        """Once COMMIT or ROLLBACK has begun, only the listeners that it calls can add jobs."""
        return not self.over and (self.ended_by is None or self.ended_by == callers.identity())

    def begin_ending(self) -> None:
        with _lock:
            self.ended_by = self.ended_by or callers.identity()

    def offer(self, held: Held) -> bool:
        """Hold the jobs until the commit. False if it is too late for that."""
        with _lock:
            if not self.is_open_to_caller():
                return False
            held.sequence = next_sequence()
            self.hold(held)
            return True

    def write_if_committing(self) -> None:
        """Called after jobs were held. A listener can dispatch once the others are written."""

    def send_after(self, held: Held) -> bool:
        """Send the jobs when it ends, whichever way. False if it has ended already."""
        with _lock:
            if not self.over:
                self.regardless = [*self.regardless, held]
            return not self.over

    def hold(self, held: Held) -> None:
        if not isinstance(self.held, list):
            self.held = []
        self.held.append(held)

    def hand_over(self, other: "Transaction") -> None:
        with _lock:
            other.held = sorted([*other.held, *self.take()], key=lambda each: each.sequence)

    def take(self, since: float = 0) -> Sequence[Held]:
        """Give up the jobs that belong to the savepoint with that sequence number, or all."""
        if not isinstance(self.held, list):
            return ()
        with _lock:
            first = len(self.held)
            while first and self.held[first - 1].sequence > since:
                first -= 1
            later = self.held[first:]
            self.held[first:] = [each for each in later if each.last_savepoint < since]
        return [each for each in later if each.last_savepoint >= since]

    def drop(self, why: str = "", since: float = 0) -> None:
        """Drop the held jobs, or those of one savepoint.

        With `why`, that is logged. Callers give it only where the drop may surprise the programmer.
        """
        if (dropped := self.take(since)) and why:
            level = logging.ERROR if why == ABANDONED else logging.WARNING
            log.log(level, "Dropped %s: %s.", describe(dropped), why)
        if dropped and why == ABANDONED:
            _tell_jobs(dropped)

    def end(self, why: str = "") -> None:
        with _lock:
            self.over = True
            waiting, self.regardless = self.regardless, ()
        if self.held:
            self.drop(why)
        for held in waiting:
            delivery_of([held]).send_regardless(locked=False)

    def __del__(self) -> None:
        if self.held:
            self.drop(ABANDONED)
        for held in self.regardless:
            delivery_of([held]).send_regardless(locked=True)


def _tell_jobs(dropped: Sequence[Held]) -> None:
    """Tell running jobs that they closed the transaction of these dispatches without a commit.

    To close because of an exception is a way to roll back, and no oversight, so that is not told.
    """
    error = sys.exception() or callers.closing_after.get()
    forgotten = [held for held in dropped if error is None or error is held.handling]
    for job in {held.job for held in forgotten if held.job}:
        job.abandoned(held for held in forgotten if held.job is job)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


register_at_fork(after_in_child=_after_fork)
