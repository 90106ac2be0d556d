"""Runs a job that is suspected of killing runners with no other beside it, one such at a time."""

import asyncio
from collections import deque
from time import monotonic

from queuekit.contracts import Reserved, retry
from queuekit.contracts.retry import Rules
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.runners.runner import Runner
from queuekit.worker.supervisor.settling.results import Results
from queuekit.worker.supervisor.settling.settle_loop import SettleLoop

_PATIENCE = 1.0
"""Seconds for which others wait behind one, before they go back for another worker to take."""


class Isolation:
    def __init__(
        self, rules: Rules, pool: Pool, results: Results, settling: SettleLoop, changed: Notifier
    ) -> None:
        self._rules = rules
        self._pool = pool
        self._results = results
        self._settling = settling
        self._changed = changed
        self._waiting: deque[Reserved] = deque()
        self._next: list[Reserved] = []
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
                while not (await asyncio.wait([turn], timeout=_PATIENCE))[0]:
                    self._results.hand_back(list(self._waiting), _PATIENCE)
                    self._waiting.clear()
                turn.result()
            finally:
                turn.cancel()
            self._next = []
            self._changed.notify()

    async def _run_alone(self, job: Reserved) -> None:
        if not (runner := await self._empty_runner()):
            self._results.hand_back([job])
            return
        if await self._record_last_chance(job):
            await self._run_on(runner, job)
        runner.set_aside = False

    async def _empty_runner(self) -> Runner | None:
        """The least busy is given no more, and the first that is empty is set aside."""
        while serving := [runner for runner in self._pool.runners if runner.serving]:
            chosen = min(
                serving,
                key=lambda each: (bool(each.holding.load), not each.set_aside, each.holding.load),
            )
            for runner in serving:
                runner.set_aside = runner is chosen
            if not chosen.holding.load:
                return chosen
            await self._changed.wait()
        return None

    async def _run_on(self, runner: Runner, job: Reserved) -> None:
        self._next = []
        if runner.serving and job.id not in self._results.cancelled:
            runner.give([job], monotonic())
            self._pool.attend()
            await self._changed.until(lambda: runner.dead or not runner.holding.load)
        else:
            self._results.hand_back([job])

    async def _record_last_chance(self, job: Reserved) -> bool:
        """Whether it may run."""
        outcome = retry.before_running_alone(job, self._rules)
        if outcome is None:
            return True
        if outcome.action == "fail":
            self._next = []
            self._results.died(outcome, 0)
            self._pool.attend()
            return False
        return await self._settling.keep(outcome)
