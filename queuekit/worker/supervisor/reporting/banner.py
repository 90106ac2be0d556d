"""What a worker says about itself and its store as it starts."""

import logging
from contextlib import suppress

from queuekit.errors import QueueError, typo_hint
from queuekit.liveness.heartbeats import Presence
from queuekit.settings import project
from queuekit.worker.protocol import Ready
from queuekit.worker.supervisor.store_client import StoreClient

log = logging.getLogger("queuekit")

_MOST_LISTED = 50


def describe_worker(worker: Presence, address: str, ready: Ready) -> None:
    log.info("Worker %s on %s", worker.id, address)
    queues = ", then ".join(worker.queues) or "every queue, in turn"
    log.info("Serving %s, with %d x %d jobs at once", queues, worker.processes, worker.concurrency)
    if not ready.specs:
        log.warning(
            "No @job was found in %s, so this worker takes none. Run it in your project's "
            "folder, or name the modules with --import.",
            ", ".join(ready.modules) or project.find_root(),
        )
        return
    # A job is listed once, although it may also be known by other names of its module.
    names = sorted({f"{each.target.name} ({each.target.queue})" for each in ready.specs.values()})
    more = f", and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    log.info("Jobs: %s%s", ", ".join(names[:_MOST_LISTED]), more)
    if ready.missed_sentry:
        log.warning(
            "Sentry will not hear of failed jobs, because %s starts it and the worker does not "
            "import that file. Call sentry_sdk.init in a module that your jobs import, or in a "
            "process_start hook.",
            ready.missed_sentry,
        )
    declared = {spec.target.queue for spec in ready.specs.values()}
    for queue in worker.queues:
        if queue not in declared and (hint := typo_hint(queue, declared - {*worker.queues})):
            log.warning("No job declares the queue %s.%s", queue, hint)


async def describe_store(client: StoreClient) -> None:
    with suppress(QueueError):
        for finding in await client.call(client.backend.diagnose):
            if finding.level != "ok":
                log.warning("%s %s", finding.text, finding.fix)
