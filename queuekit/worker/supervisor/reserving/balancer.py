"""Picks the queue for each reserve and, under `--balance auto`, follows the backlogs."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from operator import attrgetter
from time import monotonic

from queuekit.worker.options import Options
from queuekit.worker.supervisor.due_queues import DueQueues
from queuekit.worker.supervisor.reserving import balance
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.store_client import StoreClient


class Balancer:
    def __init__(self, options: Options, due_queues: DueQueues, pool: Pool) -> None:
        self._options = options
        self._due_queues = due_queues
        self._pool = pool
        self._weights: dict[str, float] = {}
        self._contended = False

    def take(self, room: int) -> tuple[str, int] | None:
        """Pick a queue that is due, and return it with the most jobs to reserve from it."""
        if not (due := self._due_queues.due(monotonic())):
            return None
        queue = due[0]
        if self._options.balance != "off" and len(due) > 1:
            self._contended = True
            held = Counter(map(attrgetter("queue"), self._pool.jobs()))
            queue, room = balance.pick(due, held, self._weights, room)
        self._due_queues.take(queue)
        return queue, room

    async def follow_backlogs(self, client: StoreClient, mean_seconds: Mapping[str, float]) -> None:
        """Update the queues' weights while several compete.

        Counting a large store is slow, so the pause is about twenty times as long as the count.
        """
        while True:
            began = monotonic()
            if self._contended or len(self._due_queues.due(began)) > 1:
                self._contended = False
                self._weights = balance.weigh(
                    await client.call_with_retries(client.backend.counts), mean_seconds
                )
            await asyncio.sleep(min(max(20 * (monotonic() - began), 0.5), 10))

    async def scale(self, reserving: Callable[[], bool]) -> None:
        options, pool = self._options, self._pool
        scale = balance.Scale(options.min_processes, options.processes, options.concurrency)
        while True:
            await asyncio.sleep(balance.SAMPLE_EVERY)
            jobs_wait = bool(self._due_queues.due(monotonic())) or reserving()
            pool.resize(scale.sample(pool.load, jobs_wait=jobs_wait))
