"""Reserves as many jobs as the runners are about to need."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from operator import attrgetter
from time import monotonic

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Reservation
from queuekit.errors import ConfigError, ConnectionFailed, QueueError
from queuekit.worker.options import Options
from queuekit.worker.supervisor.due_queues import DueQueues
from queuekit.worker.supervisor.leasing.leases import Leases
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.reserving.balancer import Balancer
from queuekit.worker.supervisor.reserving.early_reserve import EarlyReserve
from queuekit.worker.supervisor.reserving.start_margin import StartMargin
from queuekit.worker.supervisor.store_client import FIRST_PAUSE, StoreClient

_CHECK_EVERY = 0.5
_counted_until = attrgetter("counted_until")


class Intake:
    def __init__(
        self,
        options: Options,
        client: StoreClient,
        due_queues: DueQueues,
        early_reserve: EarlyReserve,
        balancer: Balancer,
        leases: Leases,
        changed: Notifier,
    ) -> None:
        self._options = options
        self._client = client
        self._due_queues = due_queues
        self._early_reserve = early_reserve
        self._balancer = balancer
        self._leases = leases
        self._changed = changed
        self._tokens = (f"{leases.prefix}{number:010x}" for number in count())
        self._seen_ready_at = -math.inf
        self._token = next(self._tokens)
        self._size_limits: dict[str, int] = {}
        """By queue, the most jobs to ask for, which is about twice as many as fit in one reply.

        A store may lock all the jobs that are asked for, even if it returns fewer.
        """
        self._margin = StartMargin(client.connection.lease / 2)
        self._closed = self._is_reserving = False

    @property
    def reserving(self) -> bool:
        return self._is_reserving or self._early_reserve.taken is not None

    def close(self) -> None:
        self._closed = True
        self._early_reserve.withdraw()
        self._leases.side_work.close()

    async def run(self, check_all_sources: Callable[[], Awaitable[None]]) -> str:
        """Reserve jobs until the worker should stop, and return the reason, or "" after `close`."""
        while not self._closed:
            limit = self._leases.wanted()
            if most := self._options.max_jobs:
                if self._leases.collector.runs >= most:
                    return f"it has run {most:,} jobs"
                limit = min(limit, most - self._leases.collector.runs - self._leases.unfinished)
            if (limit := min(limit, BATCH_JOBS)) <= 0:
                await self._changed.wait()
            elif picked := self._balancer.take(limit):
                await self._reserve(*picked)
            elif self._leases.holds_jobs:
                await self._changed.wait(self._due_queues.wait(monotonic()))
            elif not self._options.stop_when_empty:
                await self._wait_for_a_job(limit)
            elif not await self._has_more_work(check_all_sources):
                return "nothing is ready"
        return ""

    async def _reserve(self, queue: str, limit: int) -> None:
        await self._receive(
            queue, self._client.call(self._reserve_blocking, self._token, limit, queue)
        )

    async def _wait_for_a_job(self, limit: int) -> None:
        early_reserve = self._early_reserve
        early_reserve.offer(partial(self._reserve_blocking, self._token, limit))
        try:
            await self._changed.wait(self._due_queues.wait(monotonic()))
        finally:
            early_reserve.withdraw()
        if early_reserve.taken:
            (queue, answer), early_reserve.taken = early_reserve.taken, None
            await self._receive(queue, self._client.track(lambda: answer))

    def _reserve_blocking(self, token: str, limit: int, queue: str) -> Reservation:
        """Reserve jobs. This runs on a thread, and never twice at once."""
        limit = min(limit, self._size_limits.get(queue, limit))
        collector, lease, began = self._leases.collector, self._client.connection.lease, monotonic()
        if collector.has_late_start:
            collector.has_late_start = False
            self._margin.note_miss(began)
        margin = self._margin.seconds(began)
        got = self._client.backend.reserve(queue, limit, token, lease, margin)
        self._margin.note_reserve(monotonic() - began)
        for job in filter(_counted_until, got.jobs):
            job.start_by = began + margin
        if names := collector.ordered_names:
            for job, waited in zip(got.jobs, got.waited, strict=True):
                if job.name in names and not job.group:  # See `requeuing`.
                    job.ready_at = got.now - waited
        if size := sum(len(job.payload) for job in got.jobs):
            self._size_limits[queue] = 1 + 2 * BATCH_BYTES * len(got.jobs) // size
        return got

    async def _receive(self, queue: str, answer: Awaitable[Reservation]) -> None:
        """Await a reserve's reply, and pass its jobs on.

        If the reserve fails, the next survey makes the queue due again.
        """
        client, collector = self._client, self._leases.collector
        token, self._token = self._token, next(self._tokens)
        self._is_reserving, reorderings, began = True, collector.reorderings, monotonic()
        try:
            got = await answer
        except (ConfigError, ConnectionFailed) as error:
            client.note_failure(error)
            await asyncio.sleep(FIRST_PAUSE / 2)
        except QueueError:
            # The reply was lost, so release any jobs that the store leased under this token.
            await client.call_with_retries(
                lambda: client.backend.reclaim(queue, token, crashed=False), urgent=True
            )
            await asyncio.sleep(FIRST_PAUSE / 2)
        else:
            if got.wait is not None:
                self._due_queues.expect(queue, monotonic() + got.wait)
            # Earlier jobs were handed back during this reserve, and must run before these.
            if reorderings != collector.reorderings:
                collector.hand_back(got.jobs)
            elif got.jobs:
                collector.recorder.reserved(got.jobs, got.waited)
                await self._leases.add(got.jobs, monotonic() - began)
        self._is_reserving = False
        self._changed.notify()

    async def _has_more_work(self, check_all_sources: Callable[[], Awaitable[None]]) -> bool:
        """Return whether `--stop-when-empty` should go on, and wait briefly if nothing is due.

        A job that its group's limits hold back counts as ready, so the worker waits for it.
        """
        if monotonic() - self._seen_ready_at > _CHECK_EVERY:
            side_work = self._leases.side_work
            rounds = side_work.rounds
            await check_all_sources()
            if self._due_queues.wait(monotonic()) == 0:
                return True
            if not await self._client.call_with_retries(self._any_ready):
                return side_work.is_busy or side_work.rounds != rounds
            self._seen_ready_at = monotonic()
        wait = self._due_queues.wait(monotonic())
        await self._changed.wait(_CHECK_EVERY if wait is None else min(wait, _CHECK_EVERY))
        return True

    def _any_ready(self) -> bool:
        store = self._client.backend
        ready = {queue for queue, counts in store.counts().items() if counts.ready}
        ready -= store.survey().paused
        return any(
            self._due_queues.tidies(queue) or self._due_queues.serves(queue) for queue in ready
        )
