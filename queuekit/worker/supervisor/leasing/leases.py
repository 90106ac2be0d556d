"""All the jobs that a worker holds, from reserve to settle."""

import asyncio
import secrets
import time
from collections.abc import Callable, Collection, Coroutine
from operator import attrgetter
from typing import Any

from queuekit.contracts import BATCH_JOBS, Backend, Reserved, grouping, retry
from queuekit.contracts.retry import Rules
from queuekit.history.finished import Packer
from queuekit.lifecycle import debouncing, previous, revoking
from queuekit.lifecycle.settler import Settler
from queuekit.liveness.heartbeats import live_workers
from queuekit.worker.supervisor.due_queues import DueQueues
from queuekit.worker.supervisor.leasing.isolation import Isolation
from queuekit.worker.supervisor.leasing.renewer import Renewer
from queuekit.worker.supervisor.leasing.side_work import SideWork
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.settling.collector import EndCollector
from queuekit.worker.supervisor.settling.settle_loop import SettleLoop
from queuekit.worker.supervisor.store_client import StoreClient

_attempts, _cancelled, _headers, _key = map(attrgetter, ("attempts", "cancelled", "headers", "key"))


class Leases:
    def __init__(
        self,
        client: StoreClient,
        rules: Rules,
        pool: Pool,
        collector: EndCollector,
        pack: Packer,
        due_queues: DueQueues,
        schedules: Callable[[], dict[str, str]],
        changed: Notifier,
    ) -> None:
        self.prefix = secrets.token_hex(8)
        """The start of all this worker's tokens, by which its leases can be found if it dies."""
        self.collector = collector
        self._client = client
        self._pool = pool
        self._changed = changed
        self._arriving: list[Reserved] = []
        """Jobs that wait for a call to the store before they can go to a runner."""
        self._lost: set[tuple[str, str]] = set()
        self._rules = rules
        self._due_queues = due_queues
        settler = Settler(client.backend, pack, collector.specs, collector.worker)
        self._settling = SettleLoop(client, settler, collector, self.expect)
        self.side_work = SideWork(client, settler, self.prefix, self.expect, schedules, changed)
        self._isolation = Isolation(rules, pool, collector, self._settling, changed)
        self._renewer = Renewer(client, self.jobs, self._lose, pool.note_lease_end, changed)
        # Another worker can keep a batch's row locked, which must not hold up the other renewals.
        self._side_renewer = Renewer(client, lambda: self.side_work.jobs, _ignore, _ignore, changed)

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        renewing = self._renewer.run(), self._side_renewer.run(), self._guard_slots()
        working = self._settling.run(self._changed), self.side_work.run(), self._isolation.run()
        answering = self._pool.answering.duties(self._client, self._lost_leases)
        return [*working, *renewing, *answering, self._isolation.stagger()]

    def expect(self, queue: str, at: float = 0) -> None:
        """Note that this queue may have a ready job at the time `at`, on the monotonic clock."""
        (self.side_work if self._due_queues.tidies(queue) else self._due_queues).expect(queue, at)
        self._changed.notify()

    @property
    def unfinished(self) -> int:
        return self._pool.load + self._isolation.load

    @property
    def holds_jobs(self) -> bool:
        """Whether the worker holds a job at any stage, or is working on a side queue."""
        return bool(self.unfinished or self._settling.backlog or self.side_work.is_busy)

    def jobs(self) -> list[Reserved]:
        unstarted = self._arriving + self._isolation.jobs()
        return unstarted + self._pool.jobs() + self._settling.jobs()

    def wanted(self) -> int:
        """Return how many more jobs to reserve now.

        That is none while renewing or settling is behind.
        """
        if self._renewer.behind or self.collector.outgoing.urgent:
            return 0
        if self._settling.backlog > 3 * BATCH_JOBS:
            return 0
        return max(self._pool.wanted() - self._isolation.load, 0)

    async def add(self, jobs: list[Reserved], round_trip: float) -> None:
        """Give newly reserved jobs to the runners. `round_trip` is how long their reserve took."""
        if any(map(_cancelled, jobs)) or self.collector.cancelled:
            known = self.collector.cancelled
            if cancelled := [job for job in jobs if job.cancelled or job.id in known]:
                self.collector.drop_cancelled(cancelled)
                jobs = [job for job in jobs if not (job.cancelled or job.id in known)]
        if any(map(_headers, jobs)) and (takers := previous.takers(jobs)):
            jobs = await self._with_previous_values(jobs, takers)
        if any(map(_key, jobs)) and (doubtful := debouncing.doubtful(jobs)):
            jobs = await self._without(jobs, debouncing.outdated, doubtful)
        if any(map(_headers, jobs)) and (tasks := revoking.revocable(jobs)):
            jobs = await self._without(jobs, revoking.revoked, tasks)
        if any(map(_attempts, jobs)):
            jobs = await self._with_patience_renewed(jobs)
        if any(grouping.has_slots(job.group) for job in jobs if job.group):
            self._arriving = jobs
            await self._renewer.cover_arrivals()
            jobs, self._arriving = await self._still_held(jobs), []
        self._pool.give(self._isolation.divert(jobs), round_trip)

    async def _with_previous_values(
        self, jobs: list[Reserved], takers: list[Reserved]
    ) -> list[Reserved]:
        """Fill in `PREVIOUS` for the jobs that take it, and return all the jobs that can run.

        A job whose value is missing or too large is failed.
        """
        client, self._arriving = self._client, jobs
        filled = await client.call_with_retries(
            previous.fill_in, client.backend, takers, client.connection.max_payload, urgent=True
        )
        jobs, self._arriving = await self._still_held(jobs), []
        runnable = []
        for job in jobs:
            if isinstance(found := filled.get(job.id, job), Reserved):
                runnable.append(found)
            else:
                failure = retry.after_failure(job, self._rules, time.time(), found, fatal=True)
                self.collector.died(failure, 0)
                self._pool.wake()
        return runnable

    async def _without(
        self,
        jobs: list[Reserved],
        unwanted: Callable[[Backend, list[Reserved]], Collection[str]],
        doubtful: list[Reserved],
    ) -> list[Reserved]:
        """Cancel the doubtful jobs that the store shows to be unwanted, and return all others."""
        client, self._arriving = self._client, jobs
        ids = await client.call_with_retries(unwanted, client.backend, doubtful, urgent=True)
        jobs, self._arriving = await self._still_held(jobs), []
        if dropped := [job for job in jobs if job.id in ids]:
            self.collector.drop_cancelled(dropped)
        return [job for job in jobs if job.id not in ids]

    async def _with_patience_renewed(self, jobs: list[Reserved]) -> list[Reserved]:
        """Keep a runner from failing an unknown job that another live worker can run."""
        client, now, specs = self._client, time.time(), self.collector.specs
        overdue = [job for job in jobs if job.name not in specs and retry.is_overdue(job, now)]
        if not overdue:
            return jobs
        self._arriving = jobs
        workers = await client.call_with_retries(live_workers, client.backend, urgent=True)
        for job in overdue:
            if any(each.serves(job.queue) and job.name in each.jobs for each in workers):
                job.attempts = retry.with_patience_renewed(job, now)
        jobs, self._arriving = await self._still_held(jobs), []
        return jobs

    def _lose(self, leases: set[tuple[str, str]]) -> None:
        self._lost = (self._lost | leases) & {(job.id, job.token) for job in self.jobs()}
        self._pool.halt_lost(leases)

    async def _lost_leases(self) -> set[tuple[str, str]]:
        """Wait until renewals are up to date, and return the ids and tokens that were lost."""
        await self._changed.until(lambda: not self._renewer.behind)
        return self._lost

    async def _still_held(self, jobs: list[Reserved]) -> list[Reserved]:
        lost = await self._lost_leases()
        return [job for job in jobs if (job.id, job.token) not in lost] if lost else jobs

    async def _guard_slots(self) -> None:
        """Stop the runners that fill a group's slots when the leases are about to end unrenewed.

        Another worker may then fill those slots, which would exceed the group's concurrency.
        """
        while True:
            if (left := self._renewer.seconds_left) > 0:
                await asyncio.sleep(left)
                continue
            for runner in self._pool.runners:
                runner.give_up_slots()
            # No job with a slot goes to a runner before the next renewal, so this can wait.
            await self._changed.wait()


def _ignore(_: object) -> None:
    """A side job can be repeated, so nothing has to stop when its lease ends."""
