"""Renews the worker's leases at a third of their length."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import monotonic

from queuekit.contracts import BATCH_JOBS, Reserved
from queuekit.errors import QueueError
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.notifier import Notifier

_MOST_ATTEMPTS_AT_ONCE = 8
_LONGEST_PAUSE = 1.0


class Renewer:
    def __init__(
        self,
        link: Link,
        held: Callable[[], list[Reserved]],
        lost: Callable[[set[tuple[str, str]]], None],
        renewed: Callable[[float], None],
        changed: Notifier,
    ) -> None:
        self._link = link
        self._lease = link.connection.lease
        self._held = held
        self._lost = lost
        self._renewed = renewed
        self._changed = changed
        self._renewed_at = monotonic()
        renewed(self._renewed_at + self._lease)
        self._passed_over = False
        self._attempts: set[asyncio.Task[None]] = set()

    @property
    def behind(self) -> bool:
        """A reserve now could take back this worker's own jobs, and run them twice."""
        return monotonic() - self._renewed_at > self._lease * 0.75

    @property
    def seconds_left(self) -> float:
        """Until the leases are about to end."""
        return self._renewed_at + self._lease - max(self._lease / 24, 0.04) - monotonic()

    async def cover_arrivals(self) -> None:
        """Make `seconds_left` true of new leases, which a renewal may have missed on their way."""
        if self._passed_over:
            self._passed_over, now = False, monotonic()
            await self._renew()
            await self._changed.until(lambda: self._renewed_at >= now)

    async def run(self) -> None:
        gap, tried_at = self._lease / 12, 0.0
        while True:
            now = monotonic()
            if (wait := self._renewed_at + self._lease / 3 - now) <= 0:
                # An attempt on a link that has gone silent must not hold up the next.
                overlap = now - tried_at >= gap and len(self._attempts) < _MOST_ATTEMPTS_AT_ONCE
                if overlap or not self._attempts:
                    tried_at, self._passed_over = now, True
                    attempt = asyncio.create_task(self._renew())
                    self._attempts.add(attempt)
                    attempt.add_done_callback(self._attempts.discard)
                wait = min(gap, _LONGEST_PAUSE, max(tried_at + gap - now, 0) or gap)
            await asyncio.sleep(wait)

    async def _renew(self) -> None:
        began, jobs = monotonic(), self._held()
        with suppress(QueueError):
            for batch in batches_of_distinct(jobs):
                if stale := await self._link.call(self._link.backend.renew, batch, self._lease):
                    self._lost({(job.id, job.token) for job in batch if job.id in stale})
            self._renewed_at = max(self._renewed_at, began)
            self._renewed(self._renewed_at + self._lease)
            self._changed.notify()


def batches_of_distinct(jobs: list[Reserved]) -> Iterator[list[Reserved]]:
    """A retry can be reserved before its release is confirmed, and the store names stale leases
    only by id. In one batch, the old lease would make the new one look lost."""
    while jobs:
        batch: dict[str, Reserved] = {}
        repeats = [job for job in jobs[:BATCH_JOBS] if batch.setdefault(job.id, job) is not job]
        yield list(batch.values())
        jobs = repeats + jobs[BATCH_JOBS:]
