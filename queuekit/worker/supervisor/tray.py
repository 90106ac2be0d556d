"""Delivers results to the store in batches, and holds them for as long as it is away."""

import asyncio
import logging
from time import monotonic

from queuekit.contracts import BATCH_JOBS, Outcome, Reserved
from queuekit.errors import ConfigError
from queuekit.worker.supervisor.bell import Bell
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.results import Results
from queuekit.worker.supervisor.sequels import Sequels

log = logging.getLogger("queuekit")

_GAP = 0.008
"""Small batches are at least this many seconds apart."""


class Settler:
    def __init__(self, link: Link, results: Results, changed: Bell) -> None:
        self._link = link
        self._results = results
        self._changed = changed
        self._sequels = Sequels(link.threads, results.specs)
        self._sending: list[Reserved] = []
        self._set_aside: dict[asyncio.Task[None], list[Reserved]] = {}

    @property
    def backlog(self) -> int:
        aside = sum(map(len, self._set_aside.values()))
        return len(self._results.done) + len(self._results.outcomes) + len(self._sending) + aside

    def jobs(self) -> list[Reserved]:
        aside = [job for jobs in self._set_aside.values() for job in jobs]
        waiting = [outcome.job for outcome in self._results.outcomes]
        return self._results.done + waiting + self._sending + aside

    async def run(self) -> None:
        results, sent_at = self._results, 0.0
        while True:
            await results.arrived.until(lambda: results.done or results.outcomes)
            while len(results.done) < BATCH_JOBS / 2 and (wait := sent_at + _GAP - monotonic()) > 0:
                await results.arrived.wait(wait)
            sent_at = monotonic()
            outcomes = results.outcomes[:BATCH_JOBS]
            done = results.done[: BATCH_JOBS - len(outcomes)]
            del results.outcomes[: len(outcomes)], results.done[: len(done)]
            outcomes = self._without_sequels(outcomes)
            self._sending = done + [outcome.job for outcome in outcomes]
            if self._sending:
                await self._settle(done, outcomes)
            self._sending = []
            self._changed.ring()

    async def settle_now(self, outcome: Outcome) -> bool:
        """Whether the lease was still good."""
        return not await self._settle([], [outcome])

    async def _settle(self, done: list[Reserved], outcomes: list[Outcome]) -> set[str]:
        # Every write checks its token, so a repeat after a lost reply changes nothing.
        return await self._link.persist(self._link.backend.settle, done, outcomes, urgent=True)

    def _without_sequels(self, outcomes: list[Outcome]) -> list[Outcome]:
        """A sequel's store may be down, and that must hold up no other job."""
        if leading := [outcome for outcome in outcomes if self._sequels.follow(outcome)]:
            task = asyncio.create_task(self._settle_after_sequels(leading))
            self._set_aside[task] = [outcome.job for outcome in leading]
            task.add_done_callback(self._forget)
        return [outcome for outcome in outcomes if not self._sequels.follow(outcome)]

    def _forget(self, task: asyncio.Task[None]) -> None:
        del self._set_aside[task]
        self._changed.ring()

    async def _settle_after_sequels(self, outcomes: list[Outcome]) -> None:
        await self._dispatch_sequels(outcomes)
        await self._settle([], outcomes)

    async def _dispatch_sequels(self, outcomes: list[Outcome]) -> None:
        keeping = [Outcome(outcome.job, "keep") for outcome in outcomes]
        stale = await self._settle([], keeping)
        try:
            await self._sequels.dispatch([each for each in outcomes if each.job.id not in stale])
        except ConfigError as error:
            log.error("An on_failure job cannot be dispatched: %s", error)
