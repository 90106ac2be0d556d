"""What many schedules cost an idle worker, and how soon those that are due together are stored."""

import time
from datetime import UTC, datetime

from benchmarks.conditions.bench import Rows, cpu_seconds, fresh
from benchmarks.stores import Server
from queuekit.contracts.batching import batches
from queuekit.contracts.queues import SCHEDULES
from queuekit.contracts.spec import Target
from queuekit.workflows.schedules.changes import CHANGES, Define, as_job
from queuekit.workflows.schedules.definition import Definition, Timing
from tests.support import App, Process, wait_until

MANY, DUE_TOGETHER, SETTLE_SECONDS, IDLE_SECONDS = 100_000, 10_000, 5, 20
TICKS = Target("jobs.numbered", "ticks")
"""The worker does not serve this queue, so the ticks' jobs stay to be counted."""


def measure(server: Server) -> Rows:
    with fresh(server) as app:
        worker = app.worker("--quiet", "--queue", "default")
        yield "Idle worker with no schedule: share of a core", idle_share(worker)
        define(app, "yearly", MANY, "0 0 1 1 *")
        yield f"With {MANY:,} schedules", idle_share(worker)

        due = datetime.fromtimestamp(int(time.time()) + 15, UTC)
        define(app, "soon", DUE_TOGETHER, f"{due.second} {due.minute} {due.hour} * * *")
        time.sleep(due.timestamp() - time.time())
        while len(app.backend.browse(TICKS.queue, "ready", DUE_TOGETHER - 1, 1)) == 0:
            time.sleep(0.05)
        late = time.time() - due.timestamp()
        assert app.counts(TICKS.queue)[0] == DUE_TOGETHER
        yield f"{DUE_TOGETHER:,} more that are due together: all stored after, s", f"{late:.2f}"


def define(app: App, prefix: str, count: int, cron: str) -> None:
    """Store what so many calls of `queuekit.schedule` would, and wait until it is applied."""
    definitions = (
        Definition(TICKS, Timing(cron), payload=b'{"number":%d}' % n) for n in range(count)
    )
    for batch in batches(
        [as_job(Define(f"{prefix}:{n}", each)) for n, each in enumerate(definitions)]
    ):
        app.backend.push(batch)

    def is_applied() -> bool:
        time.sleep(0.5)
        counts = app.backend.counts()
        return CHANGES not in counts and not (counts[SCHEDULES].ready or counts[SCHEDULES].running)

    wait_until(is_applied, 300)


def idle_share(worker: Process) -> str:
    time.sleep(SETTLE_SECONDS)
    before = cpu_seconds(worker)
    time.sleep(IDLE_SECONDS)
    return f"{(cpu_seconds(worker) - before) / IDLE_SECONDS:.2%}"
