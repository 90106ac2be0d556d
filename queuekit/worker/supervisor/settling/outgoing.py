"""Gathers ended jobs for the next settlement, and holds them while the store is down."""

from collections.abc import Awaitable, Callable
from operator import attrgetter
from time import monotonic
from typing import cast

from queuekit.contracts import BATCH_JOBS, Outcome, Reserved, grouping
from queuekit.lifecycle.ends import Ends
from queuekit.worker.supervisor.notifier import Notifier

_GAP = 0.008
"""Small batches are at least this many seconds apart, unless other jobs wait for them."""
_group = attrgetter("group")


class Outgoing:
    def __init__(self) -> None:
        self._ends, self._sending = Ends(), Ends()
        self._count = self._sending_count = 0
        self._progress: dict[str, Outcome] = {}
        """By id, the latest progress of running jobs."""
        self._urgent = self._sending_urgent = self._frees_slots = False
        self._arrived = Notifier()

    @property
    def backlog(self) -> int:
        return self._count + self._sending_count

    @property
    def urgent(self) -> bool:
        """Whether it holds something that the next reserve must find in the store."""
        return self._urgent or self._sending_urgent

    def jobs(self) -> list[Reserved]:
        return cast(list[Reserved], self._ends.jobs() + self._sending.jobs())

    def add(self, ends: Ends, *, urgent: bool = False) -> None:
        if jobs := ends.jobs():
            self._ends.extend(ends)
            self._count += len(jobs)
            self._urgent |= urgent
            self._frees_slots |= any(map(grouping.has_slots, filter(None, map(_group, jobs))))
            self._arrived.notify()

    def add_progress(self, outcome: Outcome) -> None:
        self._progress[outcome.job.id] = outcome
        self._arrived.notify()

    async def run(self, settle: Callable[[Ends], Awaitable[object]], changed: Notifier) -> None:
        sent_at = 0.0
        while True:
            await self._arrived.until(lambda: self._count or self._progress)
            while not self._must_settle_now and (wait := sent_at + _GAP - monotonic()) > 0:
                await self._arrived.wait(wait)
            sent_at = monotonic()
            await settle(self._take())
            self._sending, self._sending_count, self._sending_urgent = Ends(), 0, False
            changed.notify()

    @property
    def _must_settle_now(self) -> bool:
        """Whether to settle without the usual gap."""
        return self._urgent or self._frees_slots or self._count >= BATCH_JOBS / 2

    def _take(self) -> Ends:
        """Take the ended jobs for one settlement, and fill any room left with progress reports."""
        sending = self._sending = self._ends.take(BATCH_JOBS)
        self._sending_count = len(sending)
        self._count -= self._sending_count
        self._sending_urgent, self._frees_slots = self._urgent, False
        self._urgent &= bool(self._ends.outcomes)
        for job in sending.jobs() if self._progress else ():
            self._progress.pop(job.id, None)
        reported = list(self._progress)[: BATCH_JOBS - self._sending_count]
        outcomes = [*sending.outcomes, *map(self._progress.pop, reported)]
        return Ends(sending.finished, outcomes, sending.values)
