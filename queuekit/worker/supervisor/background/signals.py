"""Acts on what operators and producers tell all workers."""

import asyncio
import logging
from time import monotonic

from queuekit.contracts import Survey
from queuekit.contracts.presence import CANCEL, RESTART
from queuekit.lifecycle import cancelling, removing
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.runners.pool import Pool
from queuekit.worker.supervisor.settling.cancellations import Cancellations

log = logging.getLogger("queuekit")

_PATIENCE = {removing.REMOVAL: 5.0, CANCEL: 60.0}
"""Seconds for which a signal is its writer's to finish. A cancelled job may still be on its way."""


class Signals:
    def __init__(self, link: Link, pool: Pool, cancellations: Cancellations) -> None:
        self._link = link
        self._pool = pool
        self._cancellations = cancellations
        self._values: dict[str, bytes] | None = None
        self._since: dict[str, float] = {}

    def heed(self, survey: Survey) -> None:
        before, self._values = self._values, survey.signals
        self._since = {key: self._since.get(key) or monotonic() for key in survey.signals}
        if before is not None and survey.signals.get(RESTART) not in (before.get(RESTART), None):
            log.info("Restarting the runners.")
            self._pool.replace()
        if self._cancellations.update(survey.signals):
            self._pool.heed_cancellations()

    async def tidy(self) -> None:
        while True:
            await asyncio.sleep(2)
            old = {
                key: value
                for key, value in (self._values or {}).items()
                for prefix, patience in _PATIENCE.items()
                if key.startswith(prefix) and monotonic() - self._since[key] > patience
            }
            if old:
                await self._link.persist(cancelling.tidy, self._link.backend, old)
                self._since |= dict.fromkeys(old.keys() & self._since.keys(), monotonic())
