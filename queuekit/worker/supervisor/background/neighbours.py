"""Keeps a worker out of the queues of the other applications on its store."""

import logging

from queuekit.contracts import Survey
from queuekit.liveness import applications
from queuekit.liveness.applications import APPLICATION, RENEW_EVERY, Application
from queuekit.worker.supervisor.due_queues import DueQueues
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.settling.collector import EndCollector
from queuekit.worker.supervisor.store_client import StoreClient

log = logging.getLogger("queuekit")

_MOST_NAMED = 10


class Neighbours:
    def __init__(self, client: StoreClient, collector: EndCollector, due_queues: DueQueues) -> None:
        self._client = client
        self._collector = collector
        self._due_queues = due_queues
        self._announced: bytes | None = None
        self._loads = 0
        self._is_outdated = False
        self._outdated = Notifier()

    def note(self, survey: Survey) -> None:
        """Look again if another application has come, or if a runner has loaded this one anew."""
        announced = survey.commands.get(APPLICATION, self._announced)
        if announced != self._announced or self._loads != self._collector.loads:
            self._announced, self._is_outdated = announced, True
            self._outdated.notify()

    async def run(self) -> None:
        while True:
            if not self._is_outdated:
                await self._outdated.wait(RENEW_EVERY)
            await self.look()

    async def look(self) -> None:
        self._is_outdated, self._loads = False, self._collector.loads
        own = Application.of(self._collector.specs.values())
        if not own.jobs:
            return
        client = self._client
        known = await client.call_with_retries(applications.register, client.backend, own)
        if new := sorted(self._due_queues.leave(applications.foreign_queues(own, known))):
            log.info(
                "Leaving the queues of another application to its workers: %s. To serve one, "
                "name it with --queue.",
                ", ".join(new[:_MOST_NAMED]) + ", ..." * (len(new) > _MOST_NAMED),
            )
