"""An application's transaction, as a framework reports it, with the jobs that wait for its end."""

import itertools
import logging
from collections.abc import Sequence

from queuekit.contracts.sharing import Address
from queuekit.transactions import courier
from queuekit.transactions.delivery import Held
from queuekit.transactions.placement import Lender

log = logging.getLogger("queuekit")

tick = itertools.count(1).__next__
"""Orders dispatches, savepoints and the beginnings of transactions."""

ABORTED = "a statement had failed, so the database rolled their transaction back"
ABANDONED = "their transaction was closed without a commit or a rollback"


class Transaction:
    held: Sequence[Held] = ()
    """In the order of dispatch."""
    regardless: Sequence[Held] = ()
    """Jobs that are no part of it, and cannot be stored before it gives up SQLite's lock."""
    wrote = False
    over = False

    def joins(self) -> bool:
        """Whether a plain dispatch belongs in it."""
        raise NotImplementedError

    def rank(self) -> float:
        """The tick at which its innermost explicit block began, or 0."""
        raise NotImplementedError

    def addresses(self) -> list[Address]:
        raise NotImplementedError

    def lenders(self) -> list[Lender]:
        """Those of its connections that can be used here and now."""
        return []

    def locks_file(self) -> bool:
        """Whether it is open on SQLite, where it may shut every other writer out."""
        return False

    def hold(self, held: Held) -> None:
        if not isinstance(self.held, list):
            self.held = []
        self.held.append(held)

    def take(self, since: float = 0) -> Sequence[Held]:
        """Give up the jobs that were dispatched after a tick."""
        if not isinstance(self.held, list):
            return ()
        first = len(self.held)
        while first and self.held[first - 1].tick > since:
            first -= 1
        taken = self.held[first:]
        del self.held[first:]
        return taken

    def drop(self, why: str = "", since: float = 0) -> None:
        """Only a reason that may surprise the program's author is given, and logged."""
        if (dropped := self.take(since)) and why:
            jobs = [job for held in dropped for job in held.jobs]
            log.warning("Dropped %s: %s.", courier.describe(jobs), why)

    def end(self, why: str = "") -> None:
        self.over = True
        if self.held:
            self.drop(why)
        waiting, self.regardless = self.regardless, ()
        for held in waiting:
            courier.send(held.connection, held.jobs)

    def __del__(self) -> None:
        if self.held:
            self.drop(ABANDONED)
        for held in self.regardless:
            courier.send_when_unlocked(held.connection, held.jobs)
