"""Reserves and runs the jobs of side queues and the schedules, however busy the runners are."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import count
from time import monotonic

from queuekit.contracts import BATCH_JOBS, Reserved
from queuekit.contracts.queues import SCHEDULES, main_queue
from queuekit.errors import ConfigError, ConnectionFailed, QueueError
from queuekit.lifecycle import side_jobs
from queuekit.lifecycle.settler import Settler
from queuekit.liveness.heartbeats import live_workers
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.store_client import FIRST_PAUSE, StoreClient
from queuekit.workflows.schedules import ticks
from queuekit.workflows.schedules.entry import Fleet

_AT_A_TIME = 100


class SideWork:
    def __init__(
        self,
        client: StoreClient,
        settler: Settler,
        prefix: str,
        expect_jobs: Callable[[str], None],
        schedules: Callable[[], dict[str, str]],
        changed: Notifier,
    ) -> None:
        """`schedules` gives those that this worker declares, as its heartbeat lists them."""
        self.jobs: list[Reserved] = []
        self.is_busy = False
        self.rounds = 0
        """How many reserves have brought jobs. A change shows that side jobs have run."""
        self._client = client
        self._settler = settler
        self._expect_jobs = expect_jobs
        self._schedules = schedules
        self._changed = changed
        self._tokens = (f"{prefix}s{number:010x}" for number in count())
        self._due: dict[str, float] = {}
        self._expected = Notifier()
        self._closed = False

    def expect(self, queue: str, at: float) -> None:
        """Note that this side queue may have a ready job at the time `at`."""
        self._due[queue] = min(at, self._due.get(queue, at))
        self._expected.notify()

    def close(self) -> None:
        self._closed = True

    async def run(self) -> None:
        while not self._closed:
            now = monotonic()
            if queue := next((queue for queue, at in self._due.items() if at <= now), None):
                del self._due[queue]
                self.is_busy = True
                await self._work(queue)
                self.is_busy, self.jobs = False, []
                self._changed.notify()
            else:
                await self._expected.wait(min(self._due.values()) - now if self._due else None)

    async def _work(self, queue: str) -> None:
        """Reserve and run some jobs of a side queue.

        If the reserve fails, the next survey makes the queue due again.
        """
        client, token = self._client, next(self._tokens)
        is_of_schedules = main_queue(queue) == SCHEDULES
        limit = BATCH_JOBS if is_of_schedules else _AT_A_TIME
        try:
            got = await client.call(
                client.backend.reserve, queue, limit, token, client.connection.lease
            )
        except (ConfigError, ConnectionFailed):
            return await asyncio.sleep(FIRST_PAUSE)
        except QueueError:
            # The reply was lost, so release any jobs that the store leased under this token.
            await client.call_with_retries(
                lambda: client.backend.reclaim(queue, token, crashed=False)
            )
            return await asyncio.sleep(FIRST_PAUSE)
        if got.wait is not None:
            self.expect(queue, monotonic() + got.wait)
        if not got.jobs:
            return None
        self.jobs, self.rounds = got.jobs, self.rounds + 1
        if is_of_schedules:
            fleet = partial(self._fleet, self._schedules())
            woken = await client.call_with_retries(
                ticks.run, self._settler, got, fleet, urgent=True
            )
        else:
            woken = await client.call_with_retries(
                side_jobs.run, self._settler, got.jobs, urgent=True
            )
        self.expect(queue, 0)
        for each in woken:
            self._expect_jobs(each)
        return None

    def _fleet(self, own: dict[str, str]) -> Fleet:
        """This worker counts as live also if an outage has just kept its heartbeat back."""
        fleet = Fleet.of(live_workers(self._client.backend))
        for id, digest in own.items():
            fleet.schedules.setdefault(id, set()).add(digest)
        return fleet
