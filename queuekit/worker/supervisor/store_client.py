"""Makes the supervisor's calls to its store on threads, retries them, and tracks outages."""

import asyncio
import logging
import math
import random
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic
from typing import Any, TypeVar

from queuekit.errors import ConfigError, QueueError
from queuekit.settings.connections import Connection
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.threads import Threads

log = logging.getLogger("queuekit")
T = TypeVar("T")

FIRST_PAUSE, URGENT_PAUSE, LONGEST_PAUSE = 0.2, 0.5, 30.0


def pauses(longest: float = LONGEST_PAUSE) -> Iterator[float]:
    """Yield pauses that double.

    Half of each is random, so that workers do not all retry at once.
    """
    pause = min(FIRST_PAUSE, longest)
    while True:
        yield pause / 2 + random.uniform(0, pause / 2)
        pause = min(pause * 2, longest)


class StoreClient:
    def __init__(self, connection: Connection, threads: Threads) -> None:
        self.connection = connection
        self.backend = connection.backend
        self.threads = threads
        self.down_since: float | None = None
        self.answered_at = self.failed_at = -math.inf
        self._restored = Notifier()
        self._warned_at = -math.inf
        self._warning_gap = 5.0

    async def call(self, function: Callable[..., T], *args: Any) -> T:
        """Try once, raising only `QueueError`."""
        return await self.track(lambda: self.threads.run(function, *args))

    async def track(self, start_call: Callable[[], Awaitable[T]]) -> T:
        """Await a call to the store, and note from its result whether the store is up."""
        try:
            result = await start_call()
        except ConfigError:
            raise
        except QueueError as error:
            self.note_failure(error)
            raise
        except Exception as error:
            if self.down_since is None:
                log.exception("A call to the store has raised an unexpected error.")
            wrapped = QueueError(f"{self.backend.address} failed unexpectedly: {error!r}.")
            self.note_failure(wrapped)
            raise wrapped from error
        self.answered_at = monotonic()
        if self.down_since is not None:
            self._note_recovery(self.down_since)
        return result

    async def call_with_retries(
        self,
        function: Callable[..., T],
        *args: Any,
        urgent: bool = False,
        raise_config_errors: bool = False,
    ) -> T:
        """Call the store again and again until the call succeeds.

        `urgent` keeps the pauses short, for a call that must succeed before a lease ends. A
        `ConfigError` is retried too, unless `raise_config_errors` is set.
        """
        delays = pauses(min(self.connection.lease / 12, URGENT_PAUSE) if urgent else LONGEST_PAUSE)
        while True:
            try:
                return await self.call(function, *args)
            except ConfigError as error:
                if raise_config_errors:
                    raise
                self.note_failure(error)
            except QueueError:
                pass
            delay = next(delays)
            await asyncio.sleep(min(delay, FIRST_PAUSE / 2))
            await self._restored.wait(max(delay - FIRST_PAUSE / 2, 0))

    def note_failure(self, error: QueueError) -> None:
        """Note that the store is down, and log that unless it has been logged recently."""
        self.failed_at = now = monotonic()
        if self.down_since is None:
            self.down_since = now
        if now - self._warned_at >= (
            60 if self._warned_at >= self.down_since else self._warning_gap
        ):
            # Warnings become rarer while outages recur, because a store that answers reads but
            # refuses writes seems to go down every second.
            self._warning_gap = min(self._warning_gap * 2, 60) if now - self._warned_at < 120 else 5
            self._warned_at = now
            log.warning("%s The worker keeps trying.", error)

    def _note_recovery(self, since: float) -> None:
        if self._warned_at >= since:
            log.warning(
                "%s answers again, after %.1f s.", self.backend.address, monotonic() - since
            )
        self.down_since = None
        self._restored.notify()
