"""`queuekit stats`."""

import time

from msgspec.structs import asdict

from queuekit.cli import output
from queuekit.cli.connecting import connect
from queuekit.cli.options import ConnectionOption, JsonOption
from queuekit.cli.text import duration
from queuekit.contracts.presence import Presence
from queuekit.operations.overview import QueueSummary, overview


def stats(connection: ConnectionOption = None, json: JsonOption = False) -> None:
    """Count each queue's jobs, and list the live workers."""
    chosen = connect(connection)
    address, seen = chosen.backend.address, overview(chosen.backend)
    if json:
        workers = [
            asdict(worker) | {"running": [asdict(job) for job in worker.running]}
            for worker in seen.workers
        ]
        output.as_json(
            {"connection": chosen.name, "store": address, "queues": seen.queues, "workers": workers}
        )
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


def _queue_row(name: str, queue: QueueSummary) -> list[str]:
    counts = (queue.ready, queue.delayed, queue.running, queue.failed)
    oldest = "-" if queue.oldest_ready_seconds is None else duration(queue.oldest_ready_seconds)
    state = "paused" if queue.paused else "served" if queue.workers else "no worker"
    return [name, *(f"{count:,}" for count in counts), oldest, state]


def _worker_row(worker: Presence) -> list[str]:
    numbers = map(str, (worker.pid, worker.processes, worker.concurrency))
    up = duration(time.time() - worker.started_at)
    return [worker.id, worker.host, *numbers, up, ", ".join(worker.queues) or "all"]
