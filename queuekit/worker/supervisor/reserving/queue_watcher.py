"""Learns which queues have jobs, from the store's notifications and from a survey every second."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from time import monotonic

from queuekit.contracts import Survey, Watcher
from queuekit.errors import ConfigError
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.reserving.early_reserve import EarlyReserve
from queuekit.worker.supervisor.store_client import FIRST_PAUSE, StoreClient

log = logging.getLogger("queuekit")

_SURVEY_EVERY = 1.0


class QueueWatcher:
    def __init__(
        self,
        client: StoreClient,
        expect: Callable[[str, float], None],
        early_reserve: EarlyReserve,
        surveyed: Callable[[Survey], None],
        changed: Notifier,
    ) -> None:
        self._client = client
        self._expect = expect
        self._early_reserve = early_reserve
        self._surveyed = surveyed
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._survey_wanted = Notifier()
        self._must_survey = False

    async def survey(self) -> None:
        survey = await self._client.call_with_retries(self._client.backend.survey)
        now = monotonic()
        for queue, wait in survey.waits.items():
            self._expect(queue, now + wait)
        self._surveyed(survey)
        self._changed.notify()

    async def poll(self) -> None:
        while True:
            self._must_survey = False
            await self.survey()
            if not self._must_survey:
                await self._survey_wanted.wait(_SURVEY_EVERY)

    async def listen(self) -> None:
        last_error = ""
        while True:
            try:
                watcher = await self._client.call_with_retries(
                    self._client.backend.watch, raise_config_errors=True
                )
            except ConfigError as error:
                if last_error != (last_error := str(error)):
                    log.warning("%s", error)
                await asyncio.sleep(30)
                continue
            self._on_notification(None)  # Jobs may have arrived before the subscription began.
            with suppress(Exception):  # The next `watch` reports what is wrong.
                await self._client.threads.run(self._forward_notifications, watcher)
            await asyncio.sleep(FIRST_PAUSE)

    def _forward_notifications(self, watcher: Watcher) -> None:
        with closing(watcher):
            while True:
                queues = watcher.wait(5)
                if queues is None or (queues and not self._early_reserve.take(queues)):
                    self._loop.call_soon_threadsafe(self._on_notification, queues)

    def _on_notification(self, queues: set[str] | None) -> None:
        """Mark these queues as due.

        None means that any queue may have jobs, so it asks for a survey.
        """
        if queues is None:
            self._must_survey = True
            return self._survey_wanted.notify()
        for queue in queues:
            self._expect(queue, 0)
        return self._changed.notify()
