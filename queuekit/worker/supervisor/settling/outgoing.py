"""Gathers ended jobs for the next settlement, and holds them while the store is down."""

from collections.abc import Awaitable, Callable
from operator import attrgetter
from time import monotonic
from typing import cast

from queuekit.contracts import BATCH_JOBS, Outcome, Reserved, grouping
from queuekit.contracts.spec import read_headers
from queuekit.lifecycle.ends import Ends
from queuekit.worker.supervisor.notifier import Notifier

_GAP = 0.008
"""Small batches are at least this many seconds apart, unless other jobs wait for them."""
_group, _headers = attrgetter("group"), attrgetter("headers")


class Outgoing:
    def __init__(self) -> None:
        self._ends, self._sending = Ends(), Ends()
        self._count = self._sending_count = 0
        self._progress: dict[str, Outcome] = {}
        """By id, the latest progress of running jobs."""
        self._urgent = self._sending_urgent = False
        self._is_awaited = False
        """Whether other jobs wait for these to end: for a group's slot, or as their next steps."""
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
            self._is_awaited |= any(map(grouping.has_slots, filter(None, map(_group, jobs))))
            self._is_awaited |= any(map(_has_next_step, filter(None, map(_headers, jobs))))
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
        return self._urgent or self._is_awaited or self._count >= BATCH_JOBS / 2

    def _take(self) -> Ends:
        """Take the ended jobs for one settlement, and fill any room left with progress reports."""
        sending = self._sending = self._ends.take(BATCH_JOBS)
        self._sending_count = len(sending)
        self._count -= self._sending_count
        self._sending_urgent, self._is_awaited = self._urgent, False
        self._urgent &= bool(self._ends.outcomes)
        for job in sending.jobs() if self._progress else ():
            self._progress.pop(job.id, None)
        reported = list(self._progress)[: BATCH_JOBS - self._sending_count]
        outcomes = [*sending.outcomes, *map(self._progress.pop, reported)]
        return Ends(sending.finished, outcomes, sending.values)


def _has_next_step(headers: str) -> bool:
    return '"place"' in headers and bool((place := read_headers(headers).place) and place.next)
