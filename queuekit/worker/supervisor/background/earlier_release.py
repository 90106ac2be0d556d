"""Reports workers and producers of an earlier release that still use this worker's store."""

import asyncio
import logging
from contextlib import suppress

from queuekit.contracts import Backend
from queuekit.contracts.queues import OLD_WORKFLOW_QUEUE
from queuekit.errors import QueueError
from queuekit.liveness.heartbeats import outdated_workers
from queuekit.worker.supervisor.store_client import StoreClient

log = logging.getLogger("queuekit")

_CHECK_EVERY = 60.0


async def report_earlier_release(client: StoreClient) -> None:
    while True:
        with suppress(QueueError):  # Other duties report an outage.
            await client.threads.run(_report, client.backend)
        await asyncio.sleep(_CHECK_EVERY)


def _report(store: Backend) -> None:
    for worker in outdated_workers(store):
        log.error(
            "The worker %s runs an earlier release, which breaks new workflows. Stop it, and then "
            "run `queuekit migrate`.",
            worker.id,
        )
    # No worker serves this queue, so nothing else would report these batches. The jobs of an old
    # chain are reported when a worker reserves them and puts them off.
    if OLD_WORKFLOW_QUEUE in store.survey().waits:
        log.error(
            "A producer of an earlier release has dispatched batches, which this worker cannot "
            "run. Run `queuekit migrate`, and upgrade that producer."
        )
