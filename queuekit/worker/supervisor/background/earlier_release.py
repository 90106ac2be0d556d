"""Reports workers and producers of an earlier release that still use this worker's store."""

import asyncio
import logging
from contextlib import suppress

from queuekit.contracts import Backend
from queuekit.contracts.presence import outdated_workers
from queuekit.contracts.queues import OLD_WORKFLOW_QUEUE
from queuekit.errors import QueueError
from queuekit.worker.supervisor.link import Link

log = logging.getLogger("queuekit")

_LOOK_EVERY = 60.0


async def report_earlier_release(link: Link) -> None:
    while True:
        with suppress(QueueError):  # Other duties report an outage.
            await link.threads.run(_look, link.backend)
        await asyncio.sleep(_LOOK_EVERY)


def _look(store: Backend) -> None:
    for worker in outdated_workers(store):
        log.error(
            "The worker %s runs an earlier release, which breaks new workflows. Stop it, and then "
            "run `queuekit migrate`.",
            worker.id,
        )
    # No worker takes these. The jobs of a chain are reported as each is put off.
    if OLD_WORKFLOW_QUEUE in store.survey().waits:
        log.error(
            "A producer of an earlier release has dispatched batches, which this worker cannot "
            "run. Run `queuekit migrate`, and upgrade that producer."
        )
