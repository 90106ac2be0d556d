"""Reserves and runs the jobs of side queues, however busy the runners are."""

import asyncio
from collections.abc import Callable
from itertools import count
from time import monotonic

from queuekit.contracts import Reserved
from queuekit.contracts.queues import main_queue
from queuekit.errors import ConfigError, ConnectionFailed, QueueError
from queuekit.lifecycle import side_jobs
from queuekit.lifecycle.settler import Settler
from queuekit.worker.supervisor.link import FIRST_PAUSE, Link
from queuekit.worker.supervisor.notifier import Notifier

_AT_A_TIME = 100


class SideWork:
    def __init__(
        self,
        link: Link,
        settler: Settler,
        prefix: str,
        expect_jobs: Callable[[str], None],
        changed: Notifier,
    ) -> None:
        self.jobs: list[Reserved] = []
        self.is_busy = False
        self.rounds = 0
        """How often it has run some jobs."""
        self._link = link
        self._settler = settler
        self._expect_jobs = expect_jobs
        self._changed = changed
        self._tokens = (f"{prefix}s{number:010x}" for number in count())
        self._due: dict[str, float] = {}
        self._expected = Notifier()
        self._closed = False

    def expect(self, queue: str, at: float) -> None:
        """A reserve in this side queue may find a job by then."""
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
        """If the reserve fails, the next survey brings the queue up again."""
        link, token = self._link, next(self._tokens)
        try:
            got = await link.call(
                link.backend.reserve, queue, _AT_A_TIME, token, link.connection.lease
            )
        except (ConfigError, ConnectionFailed):
            return await asyncio.sleep(FIRST_PAUSE)
        except QueueError:
            # The store may have leased jobs that this worker will never hear of.
            await link.persist(lambda: link.backend.reclaim(queue, token, crashed=False))
            return await asyncio.sleep(FIRST_PAUSE)
        if got.wait is not None:
            self.expect(queue, monotonic() + got.wait)
        if got.jobs:
            self.jobs, self.rounds = got.jobs, self.rounds + 1
            await link.persist(side_jobs.run, self._settler, got.jobs, urgent=True)
            self.expect(queue, 0)
            self._expect_jobs(main_queue(queue))
        return None
