"""Runs each job that is suspected of crashing runners alone in a runner, one job at a time.

A job that is suspected of killing whole workers runs alone in the worker.
"""

import asyncio
from collections import deque
from time import monotonic

from queuekit.contracts import Reserved, retry
from queuekit.contracts.retry import Rules
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.runners.runner import Runner
from queuekit.worker.supervisor.settling.collector import EndCollector
from queuekit.worker.supervisor.settling.settle_loop import SettleLoop

_LONGEST_WAIT = 1.0
"""Seconds that suspects wait for their turn before they are handed back for another worker."""


class Isolation:
    def __init__(
        self,
        rules: Rules,
        pool: Pool,
        collector: EndCollector,
        settling: SettleLoop,
        changed: Notifier,
    ) -> None:
        self._rules = rules
        self._pool = pool
        self._collector = collector
        self._settling = settling
        self._changed = changed
        self._waiting: deque[Reserved] = deque()
        self._next: list[Reserved] = []
        """The job whose turn it is, if there is one, until a runner has it."""
        self._arrived = Notifier()

    def jobs(self) -> list[Reserved]:
        return [*self._next, *self._waiting]

    @property
    def load(self) -> int:
        return len(self._next) + len(self._waiting)

    def divert(self, jobs: list[Reserved]) -> list[Reserved]:
        """Keep those that must run alone, and return the rest."""
        alone = {j.id for j in jobs if j.attempts and retry.must_run_alone(j, self._rules)}
        if not alone:
            return jobs
        self._waiting += [job for job in jobs if job.id in alone]
        self._arrived.notify()
        return [job for job in jobs if job.id not in alone]

    async def run(self) -> None:
        while True:
            await self._arrived.until(lambda: self._waiting)
            self._next = [self._waiting.popleft()]
            turn = asyncio.ensure_future(self._run_alone(self._next[0]))
            try:
                while not (await asyncio.wait([turn], timeout=_LONGEST_WAIT))[0]:
                    self._collector.hand_back(list(self._waiting), _LONGEST_WAIT)
                    self._waiting.clear()
                turn.result()
            finally:
                turn.cancel()
            self._next = []
            self._changed.notify()

    async def _run_alone(self, job: Reserved) -> None:
        pool = self._pool
        pool.is_set_aside = pool.has_one_runner or retry.needs_whole_worker(job, self._rules)
        while pool.is_set_aside and pool.load and any(each.serving for each in pool.runners):
            await self._changed.wait()
        if not (runner := await self._empty_runner()):
            pool.is_set_aside = False
            self._collector.hand_back([job])
            return
        if await self._prepare_to_run_alone(job):
            await self._run_on(runner, job)
        runner.set_aside = pool.is_set_aside = False
        # If the next suspect killed the worker before the store had this end, both would be blamed.
        await self._changed.until(lambda: all(each.id != job.id for each in self._settling.jobs()))

    async def _empty_runner(self) -> Runner | None:
        """Stop giving jobs to the least busy runner, and return the first runner that is empty.

        Returns None if no runner is serving.
        """
        while serving := [runner for runner in self._pool.runners if runner.serving]:
            chosen = min(
                serving,
                key=lambda each: (bool(each.sent.load), not each.set_aside, each.sent.load),
            )
            for runner in serving:
                runner.set_aside = runner is chosen
            if not chosen.sent.load:
                return chosen
            await self._changed.wait()
        return None

    async def _run_on(self, runner: Runner, job: Reserved) -> None:
        self._next = []
        if runner.serving and job.id not in self._collector.cancelled:
            job.start_by = 0  # It could never wait for an empty runner within its rate's margin.
            runner.give([job], monotonic())
            self._pool.wake()
            await self._changed.until(lambda: runner.dead or not runner.sent.load)
        else:
            self._collector.hand_back([job])

    async def _prepare_to_run_alone(self, job: Reserved) -> bool:
        """Store what the retry rules note before a suspect runs, and return whether it may run.

        It may not if it has crashed too often, or if its lease was lost.
        """
        outcome = retry.before_running_alone(job, self._rules)
        if outcome is None:
            return True
        if outcome.action == "fail":
            self._next = []
            self._collector.died(outcome, 0)
            self._pool.wake()
            return False
        if not self._pool.is_set_aside:  # If the worker is lost now, another job may be to blame.
            return True
        job.attempts = outcome.attempts
        return await self._settling.keep(outcome)
