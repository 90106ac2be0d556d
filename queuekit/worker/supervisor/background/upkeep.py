"""Trims and merges the history, and frees the room of expired results."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from queuekit.contracts import Block
from queuekit.errors import QueueError
from queuekit.history import upkeep
from queuekit.history.finished import Finished, Packer
from queuekit.worker.supervisor.store_client import StoreClient

log = logging.getLogger("queuekit")

_IDLE_PAUSE, _WARN_EVERY = 60.0, 300.0
_BETWEEN_EXPIRIES = 0.02
"""Seconds between the calls that free a backlog of results, to leave the store to other work."""


class Upkeep:
    """An idle worker does a round once a minute. One that writes history does it more often."""

    def __init__(self, client: StoreClient, pack: Packer) -> None:
        self._client, self._pack = client, pack
        self._settings = client.connection.history
        self._loop = asyncio.get_running_loop()
        self._written = 0
        """Bytes of history since the last trim."""
        self._has_written, self._must_trim = asyncio.Event(), asyncio.Event()
        self._warned_at = -_WARN_EVERY

    def pack(self, endings: Sequence[Finished]) -> Block | None:
        """Pack a history block, and note its size so that upkeep runs in time.

        Any thread may call this.
        """
        if block := self._pack(endings):
            self._written += block.size
            if not self._has_written.is_set():
                self._loop.call_soon_threadsafe(self._has_written.set)
            if self._written >= self._settings.bytes * upkeep.TRIM_AFTER:
                self._loop.call_soon_threadsafe(self._must_trim.set)
        return block

    async def run(self) -> None:
        # A long round of merging must not hold up trimming, so the two run side by side.
        await asyncio.gather(self._keep_trimming(), self._keep_merging())

    async def _keep_trimming(self) -> None:
        store, settings = self._client.backend, self._settings
        pause = (
            min(max(settings.seconds / 100, 1), _IDLE_PAUSE) if settings.seconds else _IDLE_PAUSE
        )
        while True:
            self._written = 0
            self._must_trim.clear()
            await self._try(upkeep.trim, store, settings, time.time())
            await _wait(self._must_trim, pause)

    async def _keep_merging(self) -> None:
        store, settings = self._client.backend, self._settings
        while True:
            await asyncio.sleep(upkeep.MERGE_EVERY)
            self._has_written.clear()
            has_more = await self._try(upkeep.merge_if_due, store, settings, time.time())
            until = monotonic() + upkeep.MERGE_EVERY
            while await self._try(store.expire_results):
                if monotonic() >= until:
                    has_more = True
                    break
                await asyncio.sleep(_BETWEEN_EXPIRIES)
            if not has_more:
                await _wait(self._has_written, _IDLE_PAUSE)

    async def _try(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the store, and return None if that fails.

        Such a failure is logged, but does not count as an outage, because jobs may be unaffected.
        """
        try:
            return await self._client.threads.run(function, *args)
        except Exception as error:
            is_outage = self._client.down_since is not None
            if not is_outage and monotonic() - self._warned_at >= _WARN_EVERY:
                self._warned_at = monotonic()
                cause = error if isinstance(error, QueueError) else repr(error)
                log.warning("Old history and results could not be cleared away. %s", cause)
            return None


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
