"""Relays the jobs that producers left in the outbox or in a failover connection."""

import asyncio
import logging
import math
from collections import defaultdict
from time import monotonic

from queuekit.dispatch import relay
from queuekit.dispatch.outbox_rows import OUTBOX
from queuekit.errors import QueueError
from queuekit.settings.connections import Connection, configuration
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.threads import Threads

log = logging.getLogger("queuekit")

_CHECK_EVERY, _LOG_EVERY = 2.0, 60.0


class Relayer:
    def __init__(self, threads: Threads, connection: str | None) -> None:
        self._threads = threads
        self._sources = threads.run(configuration().outboxes, connection)
        self._lock = asyncio.Lock()
        self._is_closed = False
        self._delivering = 0
        self._delivered = Notifier()
        self._logged_at: dict[str, float] = defaultdict(lambda: -math.inf)

    async def run(self) -> None:
        while await self._sources:
            await asyncio.sleep(min(await self._relay_all(), _CHECK_EVERY))

    async def catch_up(self) -> None:
        """Relay committed jobs, and wait up to one lease for those that producers still hold."""
        deadline = monotonic() + max((each.lease for each in await self._sources), default=0)
        while monotonic() + (wait := await self._relay_all()) < deadline:
            await asyncio.sleep(min(wait, 0.25))

    async def close(self) -> None:
        """Let a relay that is under way finish, because its lock would hold up other workers."""
        self._is_closed = True
        await self._delivered.until(lambda: not self._delivering)

    async def _relay_all(self) -> float:
        """Relay from every source once, and return the seconds until another row may be ready."""
        async with self._lock:
            waits = await asyncio.gather(*map(self._relay_from, await self._sources))
        return min(waits, default=math.inf)

    async def _relay_from(self, source: Connection) -> float:
        """Relay from one source, and return the seconds until another of its rows may be ready."""
        try:
            survey = await self._threads.run(lambda: source.backend.survey())
        except Exception as error:
            self._log_error(
                f"Cannot look for jobs that wait in the {source.name} connection", error
            )
            return math.inf
        waits = [
            wait or await self._deliver(source, queue)
            for queue, wait in survey.waits.items()
            if queue.startswith(OUTBOX)
        ]
        return min(waits, default=math.inf)

    async def _deliver(self, source: Connection, queue: str) -> float:
        """Relay one queue's rows, and return the seconds after which to check it again."""
        route = f"from the {source.name} connection to {queue.removeprefix(OUTBOX)}"
        if self._is_closed:
            return math.inf
        self._delivering += 1
        try:
            count = await self._threads.run(relay.deliver, source, queue, _CHECK_EVERY)
        except Exception as error:
            self._log_error(f"Cannot relay the jobs that wait to go {route}", error)
            return math.inf
        finally:
            self._delivering -= 1
            self._delivered.notify()
        if count:
            log.info("Relayed %s jobs %s.", f"{count:,}", route)
        return 0.25 if count is None else 0.05

    def _log_error(self, trouble: str, error: Exception) -> None:
        if monotonic() - self._logged_at[trouble] >= _LOG_EVERY:
            self._logged_at[trouble] = monotonic()
            log.error("%s. %s", trouble, error if isinstance(error, QueueError) else repr(error))
