"""Reserves as many jobs as the runners are about to need."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from time import monotonic

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Reservation
from queuekit.contracts.queues import is_side_queue
from queuekit.errors import ConfigError, ConnectionFailed, QueueError
from queuekit.worker.options import Options
from queuekit.worker.supervisor.leasing.leases import Leases
from queuekit.worker.supervisor.link import FIRST_PAUSE, Link
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.reserving.balancer import Balancer
from queuekit.worker.supervisor.reserving.early_reserve import EarlyReserve
from queuekit.worker.supervisor.reserving.schedule import Schedule

_LOOK_EVERY = 0.5


class Intake:
    def __init__(
        self,
        options: Options,
        link: Link,
        schedule: Schedule,
        early_reserve: EarlyReserve,
        balancer: Balancer,
        leases: Leases,
        changed: Notifier,
    ) -> None:
        self._options = options
        self._link = link
        self._schedule = schedule
        self._early_reserve = early_reserve
        self._balancer = balancer
        self._leases = leases
        self._changed = changed
        self._tokens = (f"{leases.prefix}{number:010x}" for number in count())
        self._seen_ready_at = -math.inf
        self._token = next(self._tokens)
        self._fits: dict[str, int] = {}
        """By queue, twice as many as fit in a reply. A store locks all that are asked for."""
        self._closed = self._asking = False

    @property
    def reserving(self) -> bool:
        return self._asking or self._early_reserve.taken is not None

    def close(self) -> None:
        self._closed = True
        self._early_reserve.withdraw()
        self._leases.side_work.close()

    async def run(self, look_again: Callable[[], Awaitable[None]]) -> str:
        """Until it is closed or has met a limit, which it names."""
        while not self._closed:
            limit = self._leases.wanted()
            if most := self._options.max_jobs:
                if self._leases.results.runs >= most:
                    return f"it has run {most:,} jobs"
                limit = min(limit, most - self._leases.results.runs - self._leases.unfinished)
            if (limit := min(limit, BATCH_JOBS)) <= 0:
                await self._changed.wait()
            elif picked := self._balancer.take(limit):
                await self._reserve(*picked)
            elif self._leases.any:
                await self._changed.wait(self._schedule.wait(monotonic()))
            elif not self._options.stop_when_empty:
                await self._wait_for_a_job(limit)
            elif not await self._await_ready(look_again):
                return "nothing is ready"
        return ""

    async def _reserve(self, queue: str, limit: int) -> None:
        await self._receive(queue, self._link.call(self._ask, self._token, limit, queue))

    async def _wait_for_a_job(self, limit: int) -> None:
        early_reserve = self._early_reserve
        early_reserve.offer(partial(self._ask, self._token, limit))
        try:
            await self._changed.wait(self._schedule.wait(monotonic()))
        finally:
            early_reserve.withdraw()
        if early_reserve.taken:
            (queue, answer), early_reserve.taken = early_reserve.taken, None
            await self._receive(queue, self._link.answer(lambda: answer))

    def _ask(self, token: str, limit: int, queue: str) -> Reservation:
        """On a thread, for one reserve at a time."""
        limit = min(limit, self._fits.get(queue, limit))
        got = self._link.backend.reserve(queue, limit, token, self._link.connection.lease)
        if size := sum(len(job.payload) for job in got.jobs):
            self._fits[queue] = 1 + 2 * BATCH_BYTES * len(got.jobs) // size
        return got

    async def _receive(self, queue: str, answer: Awaitable[Reservation]) -> None:
        """If the reserve fails, the next survey brings the queue up again."""
        link, results = self._link, self._leases.results
        token, self._token = self._token, next(self._tokens)
        self._asking, reorderings, began = True, results.reorderings, monotonic()
        try:
            got = await answer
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
                results.recorder.reserved(got.jobs, got.waited)
                await self._leases.add(got.jobs, monotonic() - began)
        self._asking = False
        self._changed.notify()

    async def _await_ready(self, look_again: Callable[[], Awaitable[None]]) -> bool:
        """Whether any job is ready. One that its group's limits hold back is, and is waited for."""
        if monotonic() - self._seen_ready_at > _LOOK_EVERY:
            side_work = self._leases.side_work
            rounds = side_work.rounds
            await look_again()
            if self._schedule.wait(monotonic()) == 0:
                return True
            if not await self._link.persist(self._any_ready):
                return side_work.is_busy or side_work.rounds != rounds
            self._seen_ready_at = monotonic()
        wait = self._schedule.wait(monotonic())
        await self._changed.wait(_LOOK_EVERY if wait is None else min(wait, _LOOK_EVERY))
        return True

    def _any_ready(self) -> bool:
        store = self._link.backend
        ready = {queue for queue, counts in store.counts().items() if counts.ready}
        ready -= store.survey().paused
        return any(is_side_queue(queue) or self._schedule.serves(queue) for queue in ready)
