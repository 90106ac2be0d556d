"""Writes the ends of jobs to the store, and keeps trying until it has them."""

import asyncio
import logging
import math
from collections.abc import Callable
from time import monotonic
from typing import cast

from queuekit.contracts import Outcome, Reserved, grouping
from queuekit.errors import BackendFull
from queuekit.lifecycle.ends import Ends
from queuekit.lifecycle.settler import Settled, Settler
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.settling.collector import EndCollector
from queuekit.worker.supervisor.store_client import StoreClient

log = logging.getLogger("queuekit")

_FULL_STORE_PAUSE, _WARN_EVERY = 0.5, 60.0


class SettleLoop:
    def __init__(
        self,
        client: StoreClient,
        settler: Settler,
        collector: EndCollector,
        expect: Callable[[str], None],
    ) -> None:
        """`expect` is told of each queue in which a write may have made a job ready."""
        self._client = client
        self._settler = settler
        self._collector = collector
        self._expect = expect
        self._postponed = Ends()
        """Ended jobs that could not be settled, because the store is full."""
        self._warned_at = -math.inf

    @property
    def backlog(self) -> int:
        return self._collector.outgoing.backlog + len(self._postponed)

    def jobs(self) -> list[Reserved]:
        return self._collector.outgoing.jobs() + cast(list[Reserved], self._postponed.jobs())

    async def run(self, changed: Notifier) -> None:
        await self._collector.outgoing.run(self._settle, changed)

    async def keep(self, outcome: Outcome) -> bool:
        """Write a job's attempts now, and return whether this worker still has its lease."""
        ends = Ends([], [outcome])
        return not (
            await self._client.call_with_retries(self._settler.settle, ends, urgent=True)
        ).stale

    async def _settle(self, ends: Ends) -> None:
        # Every write checks its tokens, so a repeat after a lost reply changes nothing.
        settled = await self._client.call_with_retries(self._settle_if_room, ends, urgent=True)
        if isinstance(settled, BackendFull):
            return await self._settle_what_frees_room(ends, settled)
        self._collector.log.dropped("cancelled", settled.cancelled)
        for changes in settled.written:
            groups = {job.group for job in changes.done}
            frees_slots = any(map(grouping.has_limits, groups))
            for queue in changes.woken | ({changes.queue} if frees_slots else set()):
                self._expect(queue)
        return None

    def _settle_if_room(self, ends: Ends) -> Settled | BackendFull:
        try:
            return self._settler.settle(ends)
        except BackendFull as error:
            return error

    async def _settle_what_frees_room(self, ends: Ends, error: BackendFull) -> None:
        """Settle only the jobs that store no value, which makes room in a full store.

        The other jobs keep their leases and are settled later, so none of them runs twice.
        """
        freeing = ends.without(ends.values) if ends.values else Ends()
        if not self._postponed:
            asyncio.get_running_loop().call_later(_FULL_STORE_PAUSE, self._try_postponed)
        self._postponed.extend(ends.without({job.id for job in freeing.jobs()}))
        if monotonic() - self._warned_at >= _WARN_EVERY:
            self._warned_at = monotonic()
            log.warning("%s The worker holds its finished jobs until there is room.", error)
        if freeing:
            await self._settle(freeing)

    def _try_postponed(self) -> None:
        ends, self._postponed = self._postponed, Ends()
        ends.outcomes = [each for each in ends.outcomes if each.action != "keep"]
        self._collector.outgoing.add(ends)
