"""Runs each job that is suspected of crashing runners alone in a runner, one job at a time.

A job that is suspected of killing whole workers runs alone in the worker. If there are many
suspects, some run together or are only started a moment apart, as `runners.suspects` decides.
"""

import asyncio
from collections import deque
from time import monotonic

from queuekit.contracts import Reserved, retry
from queuekit.contracts.retry import Rules
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.runners import suspects
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.runners.runner import Runner
from queuekit.worker.supervisor.settling.collector import EndCollector
from queuekit.worker.supervisor.settling.settle_loop import SettleLoop

_LONGEST_WAIT = 1.0
"""Seconds that suspects wait for their turn before they are handed back for another worker."""
_LONGEST_STAGGER = 2.0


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
        """The jobs whose turn it is, until a runner has them."""
        self._staggered: deque[Reserved] = deque()
        self._arrived = Notifier()

    def jobs(self) -> list[Reserved]:
        return [*self._next, *self._waiting, *self._staggered]

    @property
    def load(self) -> int:
        return len(self._next) + len(self._waiting) + len(self._staggered)

    def divert(self, jobs: list[Reserved]) -> list[Reserved]:
        """Keep those that cannot simply go to a runner, and return the rest."""
        if not (retried := [job for job in jobs if job.attempts]):
            return jobs
        apart = [job for job in retried if retry.company(job, self._rules)]
        crashed = [job for job in retried if self._has_crashed_once(job)]
        if len(crashed) + len(self._staggered) <= suspects.FEW:
            crashed = []
        if not (kept := {job.id for job in (*apart, *crashed)}):
            return jobs
        self._waiting += apart
        self._staggered += crashed
        self._arrived.notify()
        return [job for job in jobs if job.id not in kept]

    async def stagger(self) -> None:
        while True:
            await self._arrived.until(lambda: self._staggered)
            gap = min(suspects.GAP, _LONGEST_STAGGER / len(self._staggered))
            while self._staggered:
                job = self._staggered.popleft()
                if job.id in self._collector.cancelled:
                    self._collector.hand_back([job])
                else:
                    self._pool.give([job])
                await asyncio.sleep(gap)
            self._changed.notify()

    async def run(self) -> None:
        while True:
            await self._arrived.until(lambda: self._waiting)
            self._next = self._take_turn()
            turn = asyncio.ensure_future(self._run_apart(self._next))
            try:
                while not (await asyncio.wait([turn], timeout=_LONGEST_WAIT))[0]:
                    self._collector.hand_back(list(self._waiting), _LONGEST_WAIT)
                    self._waiting.clear()
                turn.result()
            finally:
                turn.cancel()
            self._next = []
            self._changed.notify()

    def _has_crashed_once(self, job: Reserved) -> bool:
        is_free = not (retry.company(job, self._rules) or retry.read_notes(job.attempts).company[0])
        return is_free and suspects.seconds_to_crash(job) is not None

    def _take_turn(self) -> list[Reserved]:
        """Take the first waiting job, with those that may share its runner."""
        most = retry.company(self._waiting[0], self._rules)
        jobs = [job for job in self._waiting if retry.company(job, self._rules) == most][:most]
        ids = {job.id for job in jobs}
        self._waiting = deque(job for job in self._waiting if job.id not in ids)
        return jobs

    async def _run_apart(self, jobs: list[Reserved]) -> None:
        pool, first = self._pool, jobs[0]
        is_alone = retry.company(first, self._rules) == 1
        needs_worker = is_alone and retry.needs_whole_worker(first, self._rules)
        pool.is_set_aside = pool.has_one_runner or needs_worker
        while pool.is_set_aside and pool.load and any(each.serving for each in pool.runners):
            await self._changed.wait()
        if not (runner := await self._empty_runner()):
            pool.is_set_aside = False
            self._collector.hand_back(jobs)
            return
        if not is_alone or await self._prepare_to_run_alone(first):
            await self._run_on(runner, jobs)
        runner.set_aside = pool.is_set_aside = False
        # If the next suspect killed the worker before the store had this end, both would be blamed.
        await self._changed.until(lambda: all(j.id != first.id for j in self._settling.jobs()))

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

    async def _run_on(self, runner: Runner, jobs: list[Reserved]) -> None:
        self._next, cancelled = [], self._collector.cancelled
        wanted = [job for job in jobs if runner.serving and job.id not in cancelled]
        # The jobs may come from a worker whose runners have more slots.
        wanted = wanted[: runner.concurrency]
        ids = {job.id for job in wanted}
        self._collector.hand_back([job for job in jobs if job.id not in ids])
        if wanted:
            for job in wanted:
                job.start_by = (
                    0  # It could never wait for an empty runner within its rate's margin.
                )
            runner.give(wanted, monotonic())
            self._pool.wake()
            await self._changed.until(lambda: runner.dead or not runner.sent.load)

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
