"""Reserves as many jobs as the runners are about to need."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from itertools import count
from time import monotonic

from queuekit.contracts import BATCH_JOBS
from queuekit.contracts.workflow import WORKFLOW_QUEUE
from queuekit.errors import ConfigError, ConnectionFailed, QueueError
from queuekit.worker.options import Options
from queuekit.worker.supervisor.bell import Bell
from queuekit.worker.supervisor.leasing.leases import Leases
from queuekit.worker.supervisor.link import FIRST_PAUSE, Link
from queuekit.worker.supervisor.reserving.balancer import Balancer
from queuekit.worker.supervisor.reserving.schedule import Schedule

_LOOK_EVERY = 0.5
_OPENINGS = 100
"""Of batches, at a time. They need no runner."""


class Intake:
    def __init__(
        self,
        options: Options,
        link: Link,
        schedule: Schedule,
        balancer: Balancer,
        leases: Leases,
        changed: Bell,
    ) -> None:
        self._options = options
        self._link = link
        self._schedule = schedule
        self._balancer = balancer
        self._leases = leases
        self._changed = changed
        self._tokens = (f"{leases.prefix}{number:010x}" for number in count())
        self._seen_ready_at = -math.inf
        self.closed = False
        self.reserving = False

    async def run(self, look_again: Callable[[], Awaitable[None]]) -> str:
        """Until it is closed or has met a limit, which it names."""
        while not self.closed:
            limit = self._leases.wanted()
            if most := self._options.max_jobs:
                if self._leases.results.runs >= most:
                    return f"it has run {most:,} jobs"
                limit = min(limit, most - self._leases.results.runs - self._leases.unfinished)
            if limit > 0 and (picked := self._balancer.take(min(limit, BATCH_JOBS))):
                self.reserving = True
                await self._reserve(*picked)
                self.reserving = False
                self._changed.ring()
            elif self._options.stop_when_empty and limit > 0 and not self._leases.any:
                if not await self._await_ready(look_again):
                    return "nothing is ready"
            else:
                await self._changed.wait(self._schedule.wait(monotonic()) if limit > 0 else None)
        return ""

    async def _await_ready(self, look_again: Callable[[], Awaitable[None]]) -> bool:
        """Whether any job is ready. One that its group's limits hold back is, and is waited for."""
        if monotonic() - self._seen_ready_at > _LOOK_EVERY:
            await look_again()
            if self._schedule.wait(monotonic()) == 0:
                return True
            if not await self._link.persist(self._any_ready):
                return False
            self._seen_ready_at = monotonic()
        wait = self._schedule.wait(monotonic())
        await self._changed.wait(_LOOK_EVERY if wait is None else min(wait, _LOOK_EVERY))
        return True

    def _any_ready(self) -> bool:
        store = self._link.backend
        ready = {queue for queue, counts in store.counts().items() if counts.ready}
        return any(map(self._schedule.serves, ready - store.survey().paused))

    async def _reserve(self, queue: str, limit: int) -> None:
        """If this fails, the next survey brings the queue up again."""
        link, token, results = self._link, next(self._tokens), self._leases.results
        limit, reorderings = _OPENINGS if queue == WORKFLOW_QUEUE else limit, results.reorderings
        try:
            got = await link.call(link.backend.reserve, queue, limit, token, link.connection.lease)
        except (ConfigError, ConnectionFailed) as error:
            link.note_failure(error)
            await asyncio.sleep(FIRST_PAUSE / 2)
        except QueueError:
            # The store may have leased jobs that this worker will never hear of.
            await link.persist(
                lambda: link.backend.reclaim(queue, token, crashed=False), urgent=True
            )
            await asyncio.sleep(FIRST_PAUSE / 2)
        else:
            if got.wait is not None:
                self._schedule.expect(queue, monotonic() + got.wait)
            if reorderings != results.reorderings:  # jobs that come before these have gone back
                results.hand_back(got.jobs)
            elif got.jobs:
                if queue != WORKFLOW_QUEUE:
                    results.recorder.reserved(got.jobs, got.waited)
                await self._leases.add(got.jobs)
