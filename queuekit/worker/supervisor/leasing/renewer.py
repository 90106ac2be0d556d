"""Renews the worker's leases at a third of their length."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import monotonic

from queuekit.contracts import BATCH_JOBS, Reserved
from queuekit.errors import QueueError
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.store_client import StoreClient

_MOST_TRIES_AT_ONCE = 8
_LONGEST_PAUSE = 1.0


class Renewer:
    def __init__(
        self,
        client: StoreClient,
        held: Callable[[], list[Reserved]],
        lost: Callable[[set[tuple[str, str]]], None],
        renewed: Callable[[float], None],
        changed: Notifier,
    ) -> None:
        self._client = client
        self._lease = client.connection.lease
        self._held = held
        self._lost = lost
        self._renewed = renewed
        self._changed = changed
        self._renewed_at = monotonic()
        renewed(self._renewed_at + self._lease)
        self._may_have_missed_jobs = False
        """Whether a renewal has begun since `cover_arrivals` last checked."""
        self._tries: set[asyncio.Task[None]] = set()

    @property
    def behind(self) -> bool:
        """Whether the leases are close to their end.

        A reserve could then take back this worker's own jobs, which would run twice.
        """
        return monotonic() - self._renewed_at > self._lease * 0.75

    @property
    def seconds_left(self) -> float:
        """The seconds until the leases end, less a margin in which to stop their jobs."""
        return self._renewed_at + self._lease - max(self._lease / 24, 0.04) - monotonic()

    async def cover_arrivals(self) -> None:
        """Make sure that newly reserved jobs are leased for at least `seconds_left`.

        A renewal that began while their reserve was under way has not included them.
        """
        if self._may_have_missed_jobs:
            self._may_have_missed_jobs, now = False, monotonic()
            await self._renew()
            await self._changed.until(lambda: self._renewed_at >= now)

    async def run(self) -> None:
        gap, tried_at = self._lease / 12, 0.0
        while True:
            now = monotonic()
            if (wait := self._renewed_at + self._lease / 3 - now) <= 0:
                # Tries may overlap, so that one that gets no reply does not hold up the next.
                overlap = now - tried_at >= gap and len(self._tries) < _MOST_TRIES_AT_ONCE
                if overlap or not self._tries:
                    tried_at, self._may_have_missed_jobs = now, True
                    renewal = asyncio.create_task(self._renew())
                    self._tries.add(renewal)
                    renewal.add_done_callback(self._tries.discard)
                wait = min(gap, _LONGEST_PAUSE, max(tried_at + gap - now, 0) or gap)
            await asyncio.sleep(wait)

    async def _renew(self) -> None:
        began, jobs = monotonic(), self._held()
        with suppress(QueueError):
            for batch in batches_of_distinct(jobs):
                if stale := await self._client.call(self._client.backend.renew, batch, self._lease):
                    self._lost({(job.id, job.token) for job in batch if job.id in stale})
            self._renewed_at = max(self._renewed_at, began)
            self._renewed(self._renewed_at + self._lease)
            self._changed.notify()


def batches_of_distinct(jobs: list[Reserved]) -> Iterator[list[Reserved]]:
    """Split jobs into batches in which no id appears twice.

    A worker can hold two leases of one job, if it reserves the retry before the release is
    confirmed. The store reports stale leases only by id, so in one batch the old lease would make
    the new one look lost.
    """
    while jobs:
        batch: dict[str, Reserved] = {}
        repeats = [job for job in jobs[:BATCH_JOBS] if batch.setdefault(job.id, job) is not job]
        yield list(batch.values())
        jobs = repeats + jobs[BATCH_JOBS:]
