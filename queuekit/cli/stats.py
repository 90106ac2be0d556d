"""`queuekit stats`."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from msgspec.structs import asdict

from queuekit.admin.api import stats_from
from queuekit.admin.outbox import Outbox
from queuekit.admin.overview import QueueSummary
from queuekit.admin.snapshot import Snapshot, snapshot
from queuekit.cli import output
from queuekit.cli.connecting import connect
from queuekit.cli.options import ConnectionOption, JsonOption
from queuekit.cli.output import duration
from queuekit.errors import QueueError
from queuekit.liveness.heartbeats import Presence
from queuekit.settings.connections import Connection
from queuekit.text import plural, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_COUNTS = ("Ready", "Delayed", "Waiting", "Running", "Failed", "Oldest ready")
_QUEUES = ("Queue", *_COUNTS, "State")
_WORKERS = ("Worker", "Host", "PID", "Processes", "Concurrency", "Up", "Queues")
_NUMBERS = (*_COUNTS, "PID", "Processes", "Concurrency", "Up")
_NO_WORKER = "No worker is running. Start one with `queuekit work`."


def stats(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Count each queue's jobs, and list the live workers."""
    if watch and (json or not sys.stdout.isatty()):
        raise QueueError(
            "--watch draws on a terminal. In a script, repeat `queuekit stats --json`."
        )
    chosen = connect(connection)
    if watch:
        _watch(chosen)
    now = snapshot(chosen)
    if isinstance(now.overview, QueueError):
        _describe_outbox(now.outbox, output.note)
    seen = stats_from(chosen, now)
    if json:
        workers = [
            asdict(worker) | {"running": [asdict(job) for job in worker.running]}
            for worker in seen.workers
        ]
        output.as_json(asdict(seen) | {"workers": workers})
        return
    output.say(f"{seen.connection}: {seen.store}")
    output.say()
    rows = [_queue_row(name, queue) for name, queue in seen.queues.items()]
    output.table(_QUEUES, rows, right=_NUMBERS)
    output.say()
    if seen.workers:
        output.table(_WORKERS, map(_worker_row, seen.workers), right=_NUMBERS)
    else:
        output.say(_NO_WORKER)
    _describe_outbox(seen.outbox, output.say)
    if since := seen.history.reaches_back_to:
        output.say(f"{output.reach(since)} It takes {seen.history.bytes / 2**20:,.1f} MiB.")


def _watch(chosen: Connection) -> NoReturn:
    from rich.live import Live

    with Live(auto_refresh=False) as live:
        while True:
            began = time.monotonic()
            now = snapshot(chosen)
            # Counting a large store is costly, so a slow count makes the pause longer.
            cost = 0 if isinstance(now.overview, QueueError) else time.monotonic() - began
            live.update(_screen(chosen, now), refresh=True)
            time.sleep(min(max(1, 20 * cost), 30))


def _screen(chosen: Connection, now: Snapshot) -> "RenderableType":
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    parts: list[RenderableType] = []

    def say(text: str = "", style: str = "") -> None:
        parts.append(Text(printable(text), style))

    def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        columns = (Column(t, justify="right" if t in _NUMBERS else "left") for t in titles)
        parts.append(shown := Table(*columns, box=None, pad_edge=False))
        for row in rows:
            shown.add_row(*(Text(printable(cell)) for cell in row))
        say()

    say(f"{chosen.name}: {chosen.backend.address}")
    say()
    if isinstance(seen := now.overview, QueueError):
        say(f"{seen} Trying again.", "red")
    else:
        table(_QUEUES, (_queue_row(name, queue) for name, queue in seen.queues.items()))
        if seen.workers:
            table(_WORKERS, map(_worker_row, seen.workers))
        else:
            say(_NO_WORKER, "yellow")
    _describe_outbox(now.outbox, say)
    say(f"As of {time.strftime('%X')}. Ctrl-C stops it.", "dim")
    return Group(*parts)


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
    counts = (queue.ready, queue.delayed, queue.waiting, queue.running, queue.failed)
    oldest = "-" if queue.oldest_ready_seconds is None else duration(queue.oldest_ready_seconds)
    state = "paused" if queue.paused else "served" if queue.workers else "no worker"
    return [name, *(f"{count:,}" for count in counts), oldest, state]


def _worker_row(worker: Presence) -> list[str]:
    numbers = map(str, (worker.pid, worker.processes, worker.concurrency))
    up = duration(time.time() - worker.started_at)
    return [worker.id, worker.host, *numbers, up, ", ".join(worker.queues) or "all"]
