"""Learns which queues have jobs: from the store's hints at once, and from a survey every second."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from time import monotonic

from queuekit.contracts import Survey, Watcher
from queuekit.errors import ConfigError
from queuekit.worker.supervisor.link import FIRST_PAUSE, Link
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.reserving.early_reserve import EarlyReserve

log = logging.getLogger("queuekit")

_SURVEY_EVERY = 1.0


class QueueWatcher:
    def __init__(
        self,
        link: Link,
        expect: Callable[[str, float], None],
        early_reserve: EarlyReserve,
        surveyed: Callable[[Survey], None],
        changed: Notifier,
    ) -> None:
        self._link = link
        self._expect = expect
        self._early_reserve = early_reserve
        self._surveyed = surveyed
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._doubt = Notifier()
        self._in_doubt = False

    async def survey(self) -> None:
        survey = await self._link.persist(self._link.backend.survey)
        now = monotonic()
        for queue, wait in survey.waits.items():
            self._expect(queue, now + wait)
        self._surveyed(survey)
        self._changed.notify()

    async def poll(self) -> None:
        while True:
            self._in_doubt = False
            await self.survey()
            if not self._in_doubt:
                await self._doubt.wait(_SURVEY_EVERY)

    async def listen(self) -> None:
        complaint = ""
        while True:
            try:
                watcher = await self._link.persist(self._link.backend.watch, picky=True)
            except ConfigError as error:
                if complaint != (complaint := str(error)):
                    log.warning("%s", error)
                await asyncio.sleep(30)
                continue
            self._hear(None)  # of what happened before the subscription
            with suppress(Exception):  # the next `watch` finds out what is wrong
                await self._link.threads.run(self._pass_on_hints, watcher)
            await asyncio.sleep(FIRST_PAUSE)

    def _pass_on_hints(self, watcher: Watcher) -> None:
        with closing(watcher):
            while True:
                queues = watcher.wait(5)
                if queues is None or (queues and not self._early_reserve.take(queues)):
                    self._loop.call_soon_threadsafe(self._hear, queues)

    def _hear(self, queues: set[str] | None) -> None:
        if queues is None:
            self._in_doubt = True
            return self._doubt.notify()
        for queue in queues:
            self._expect(queue, 0)
        return self._changed.notify()
