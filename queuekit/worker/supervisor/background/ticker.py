"""Dispatches cron jobs as their ticks come."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping

from queuekit.contracts.spec import JobSpec
from queuekit.errors import ConnectionFailed, OutcomeUnknown
from queuekit.jobs import cron
from queuekit.settings.connections import configuration
from queuekit.worker.supervisor.store_client import StoreClient
from queuekit.workflows import schedules

log = logging.getLogger("queuekit")

_AFTER_OUTAGE, _AFTER_ERROR = 1.0, 60.0
"""Seconds before a failed dispatch is tried again."""


class Ticker:
    def __init__(self, client: StoreClient, specs: Mapping[str, JobSpec]) -> None:
        self._client = client
        self._specs = specs
        self._due: dict[JobSpec, float] = {}
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await self.catch_up()
            # The sleep is short, because the clock may be set or a restart may change the
            # schedules.
            soonest = min(self._due.values(), default=math.inf)
            await asyncio.sleep(min(soonest - time.time(), 1 if self._due else 2))

    async def catch_up(self) -> None:
        async with self._lock:
            specs = [spec for spec in self._specs.values() if spec.cron]
            self._due = {spec: self._due.get(spec, 0) for spec in specs}
            for spec, due in self._due.items():
                if due <= (now := time.time()):
                    self._due[spec] = await self._tick(spec, now)

    async def _tick(self, spec: JobSpec, now: float) -> float:
        """Dispatch the job if a tick is due, and return the time at which to check it again."""
        client = self._client
        try:
            own = configuration().connection(spec.target.connection).primary
            if own is not client.connection.primary:
                log.info("The schedule of %s is left to workers on %s.", spec.target.name, own.name)
                return math.inf
            upcoming = next(cron.ticks(spec.cron, spec.timezone, now), math.inf)
            await client.threads.run(schedules.dispatch_due, client.backend, spec, now)
        except (ConnectionFailed, OutcomeUnknown) as error:
            client.note_failure(error)
            return now + _AFTER_OUTAGE
        except Exception as error:
            log.error("The schedule of %s cannot be kept: %s", spec.target.name, error)
            return now + _AFTER_ERROR
        return upcoming
