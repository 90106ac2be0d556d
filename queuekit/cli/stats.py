"""`queuekit stats`."""

import time
from collections.abc import Callable

from msgspec.structs import asdict

from queuekit.cli import output
from queuekit.cli.connecting import connect
from queuekit.cli.options import ConnectionOption, JsonOption
from queuekit.cli.text import duration, plural
from queuekit.contracts.presence import Presence
from queuekit.errors import QueueError
from queuekit.operations.outbox import Outbox, outbox
from queuekit.operations.overview import QueueSummary, overview


def stats(connection: ConnectionOption = None, json: JsonOption = False) -> None:
    """Count each queue's jobs, and list the live workers."""
    chosen = connect(connection)
    address, relayed = chosen.backend.address, outbox(connection)
    try:
        seen = overview(chosen.backend)
    except QueueError as error:
        relayed.errors = [each for each in relayed.errors if each != str(error)]
        _describe_outbox(relayed, output.note)  # it matters most while the store is down
        raise
    if json:
        workers = [
            asdict(worker) | {"running": [asdict(job) for job in worker.running]}
            for worker in seen.workers
        ]
        place = {"connection": chosen.name, "store": address}
        output.as_json(place | {"queues": seen.queues, "workers": workers, "outbox": relayed})
        return
    output.say(f"{chosen.name}: {address}")
    output.say()
    numbers = ("Ready", "Delayed", "Running", "Failed", "Oldest ready")
    rows = [_queue_row(name, queue) for name, queue in seen.queues.items()]
    output.table(("Queue", *numbers, "State"), rows, right=numbers)
    output.say()
    if seen.workers:
        titles = ("Worker", "Host", "PID", "Processes", "Concurrency", "Up", "Queues")
        output.table(titles, map(_worker_row, seen.workers), right=titles[2:-1])
    else:
        output.say("No worker is running. Start one with `queuekit work`.")
    _describe_outbox(relayed, output.say)


def _describe_outbox(relayed: Outbox, say: Callable[[str], None]) -> None:
    for error in relayed.errors:
        say(f"The outbox cannot be read. {error}")
    for route in relayed.routes:
        text = f"Outbox: {plural(route.jobs, 'job')} in {route.source}, for {route.destination}."
        if route.stuck:
            text += (
                f" NOT RELAYED for {duration(route.overdue_seconds or 0)}: check that "
                f"{route.destination} is up, and that a worker has the settings of both."
            )
        say(text)


def _queue_row(name: str, queue: QueueSummary) -> list[str]:
    counts = (queue.ready, queue.delayed, queue.running, queue.failed)
    oldest = "-" if queue.oldest_ready_seconds is None else duration(queue.oldest_ready_seconds)
    state = "paused" if queue.paused else "served" if queue.workers else "no worker"
    return [name, *(f"{count:,}" for count in counts), oldest, state]


def _worker_row(worker: Presence) -> list[str]:
    numbers = map(str, (worker.pid, worker.processes, worker.concurrency))
    up = duration(time.time() - worker.started_at)
    return [worker.id, worker.host, *numbers, up, ", ".join(worker.queues) or "all"]
