"""All the jobs that a worker holds, from reserve to settle."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from queuekit.contracts import BATCH_JOBS, Reserved, grouping
from queuekit.contracts.retry import Rules
from queuekit.contracts.workflow import WORKFLOW_QUEUE
from queuekit.lifecycle import once
from queuekit.worker.supervisor.leasing.isolation import Isolation
from queuekit.worker.supervisor.leasing.renewer import Renewer
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.settling.results import Results
from queuekit.worker.supervisor.settling.settler import Settler

log = logging.getLogger("queuekit")

_PATIENCE = 1.0
"""Seconds for which reserves wait for what a full store may refuse until they have drained it."""


class Leases:
    def __init__(
        self,
        link: Link,
        rules: Rules,
        pool: Pool,
        results: Results,
        expect: Callable[[str, float], None],
        changed: Notifier,
    ) -> None:
        self.prefix = secrets.token_hex(8)
        """Of this worker's tokens."""
        self.results = results
        self._link = link
        self._pool = pool
        self._changed = changed
        self._arriving: list[Reserved] = []
        self._lost: set[tuple[str, str]] = set()
        self._settler = Settler(link, results, self._still_held, lambda q: expect(q, 0))
        self._isolation = Isolation(rules, pool, results, self._settler, changed)
        self._renewer = Renewer(link, self.jobs, self._lose, pool.note_lease_end, changed)

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        settling = self._settler.duties(self._changed)
        return [*settling, self._isolation.run(), self._renewer.run(), self._guard_slots()]

    @property
    def unfinished(self) -> int:
        return self._pool.load + self._isolation.load

    @property
    def any(self) -> bool:
        return bool(self.unfinished or self._settler.backlog)

    def jobs(self) -> list[Reserved]:
        return self._arriving + self._pool.jobs() + self._isolation.jobs() + self._settler.jobs()

    def wanted(self) -> int:
        """How many more to reserve now."""
        if self._renewer.behind or self.results.plain.urgent:
            return 0
        if self.results.followed.urgent_for_under(_PATIENCE):
            return 0
        if self._settler.backlog > 3 * BATCH_JOBS:
            return 0
        return max(self._pool.wanted() - self._isolation.load, 0)

    async def add(self, jobs: list[Reserved], trip: float) -> None:
        results = self.results
        if jobs[0].queue == WORKFLOW_QUEUE:
            return results.followed.add(jobs, [])
        if any(grouping.has_slots(job.group) for job in jobs if job.group):
            self._arriving = jobs
            await self._renewer.cover_arrivals()
            jobs, self._arriving = await self._still_held(jobs), []
        if guarded := once.guarded(jobs):
            self._arriving = jobs
            repeats = await self._link.persist(
                once.repeats, self._link.backend, guarded, urgent=True
            )
            jobs, self._arriving = await self._still_held(jobs), []
            results.plain.add([job for job in jobs if job.id in repeats], [])
            jobs = [job for job in jobs if job.id not in repeats]
        if results.cancellations.ids:
            results.cancelled([job for job in jobs if results.cancellations.covers(job)])
            jobs = [job for job in jobs if job.id not in results.dropped]
        return self._pool.give(self._isolation.divert(jobs), trip)

    def _lose(self, leases: set[tuple[str, str]]) -> None:
        self._lost = (self._lost | leases) & {(job.id, job.token) for job in self.jobs()}
        self._pool.halt_lost(leases)

    async def _still_held(self, jobs: list[Reserved]) -> list[Reserved]:
        """A lease that was renewed in time needs no question to the store."""
        await self._changed.until(lambda: not self._renewer.behind)
        return (
            [job for job in jobs if (job.id, job.token) not in self._lost] if self._lost else jobs
        )

    async def _guard_slots(self) -> None:
        """Another worker may fill a group's slot as soon as its lease ends."""
        while True:
            if (left := self._renewer.seconds_left) > 0:
                await asyncio.sleep(left)
                continue
            for runner in self._pool.runners:
                runner.give_up_slots()
            await self._changed.wait()  # no job with a slot is given out until a renewal
