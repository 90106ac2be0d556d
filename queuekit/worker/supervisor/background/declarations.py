"""Tells the store of the schedules that this worker's code declares."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

import msgspec

from queuekit.contracts import Settlement
from queuekit.contracts.batching import batches
from queuekit.contracts.queues import SCHEDULES
from queuekit.errors import QueueError
from queuekit.ids import derived_id
from queuekit.settings.connections import configuration
from queuekit.worker.supervisor.settling.collector import EndCollector
from queuekit.worker.supervisor.store_client import StoreClient
from queuekit.workflows.schedules import reading
from queuekit.workflows.schedules.changes import CHECKPOINT, Declare, as_job
from queuekit.workflows.schedules.definition import Definition, in_code
from queuekit.workflows.schedules.entry import CLOCK_ERROR, Entry, entry_id

log = logging.getLogger("queuekit")

_CHECK_EVERY = 10.0
"""Seconds between checks that the store still has the schedules. It may have lost its data."""
_COMPLAIN_EVERY = 60.0


class Declarations:
    def __init__(self, client: StoreClient, collector: EndCollector) -> None:
        self._client = client
        self._collector = collector
        self._own: dict[str, Definition] = {}
        self._digests: dict[str, str] = {}
        self._troubles: dict[str, str] = {}
        """By id, why a schedule cannot be kept."""
        self._loads = 0
        self._declared: dict[str, Definition] = {}
        self._checked_at = self._complained_at = -_COMPLAIN_EVERY
        self._lock = asyncio.Lock()

    def digests(self) -> dict[str, str]:
        """For `Presence.schedules`."""
        self._read_code()
        return self._digests

    async def run(self, write_heartbeat: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self.catch_up(write_heartbeat)
            await asyncio.sleep(1)

    async def catch_up(self, write_heartbeat: Callable[[], Awaitable[None]]) -> None:
        """Declare the schedules that are new, and now and then those that the store lacks."""
        async with self._lock:
            self._read_code()
            own, client = self._own, self._client
            if own != self._declared:
                await write_heartbeat()  # A definition counts only while a heartbeat lists it.
                new = {id: each for id, each in own.items() if each != self._declared.get(id)}
                await client.call_with_retries(self._declare, new)
                self._declared, self._checked_at = own, monotonic()
            elif own and monotonic() - self._checked_at >= _CHECK_EVERY:
                await client.call_with_retries(self._declare_missing, own)
                self._checked_at = monotonic()
            if self._troubles and monotonic() - self._complained_at >= _COMPLAIN_EVERY:
                self._complained_at = monotonic()
                for id, trouble in self._troubles.items():
                    log.error("The schedule of %s cannot be kept: %s", id, trouble)

    def _read_code(self) -> None:
        if self._loads == self._collector.loads:
            return
        self._loads, self._own, self._troubles = self._collector.loads, {}, {}
        for id, definition in in_code(self._collector.specs.values()).items():
            try:
                store = configuration().connection(definition.target.connection).primary
            except QueueError as error:
                self._troubles[id] = str(error)
                continue
            if store is self._client.connection.primary:
                self._own[id] = definition
            elif self._loads <= 1:
                log.info("The schedule of %s is left to workers on %s.", id, store.name)
        self._digests = {id: definition.digest for id, definition in self._own.items()}

    def _declare(self, own: dict[str, Definition]) -> None:
        store = self._client.backend
        keys = {id: derived_id(id, d.timing.cron, d.timing.timezone) for id, d in own.items()}
        records = store.read_records(CHECKPOINT, list(keys.values()))
        changes = {id: Declare(id, definition) for id, definition in own.items()}
        for id, key in keys.items():
            with suppress(KeyError, msgspec.DecodeError):
                changes[id].checkpoint = msgspec.json.decode(
                    records[key].value, type=tuple[float, bool]
                )
        for some in batches([as_job(each) for each in changes.values()]):
            store.settle(Settlement(SCHEDULES, jobs=some))  # Unlike a push, it works when full.
        for key in records:
            store.write_record(CHECKPOINT, key, b"", 0)
        for entry in reading.stored(store, list(own)).values():
            if entry.moved_to:
                log.warning(
                    "The schedule of %s was moved to %s, and does not tick here. If it should, run "
                    "`queuekit schedule resume %s`.",
                    *(entry.id, entry.moved_to, entry.id),
                )

    def _declare_missing(self, own: dict[str, Definition]) -> None:
        entries = reading.stored(self._client.backend, list(own))
        missing = {id: d for id, d in own.items() if _needs_declaring(entries.get(entry_id(id)), d)}
        if missing:
            self._declare(missing)


def _needs_declaring(entry: Entry | None, definition: Definition) -> bool:
    """A declaration also wakes an entry that sleeps by mistake."""
    if entry is None or entry.is_dormant or (entry.last_tick or 0) > time.time() + CLOCK_ERROR:
        return True
    return all(each.definition != definition for each in entry.declared)
