"""What many queues cost a Redis, while they have jobs and once they are emptied."""

import statistics
import time

from benchmarks.conditions.bench import Rows, drain, fresh
from benchmarks.stores import Server
from queuekit.contracts import Envelope
from queuekit.contracts.batching import batches
from queuekit.ids import new_id
from queuekit.lifecycle.status import look_up, or_finished
from tests.servers import Redis
from tests.support import App

SETTLE_SECONDS, IDLE_SECONDS = 10, 10


def measure(server: Server) -> Rows:
    if not isinstance(server, Redis):
        return
    for count in (1, 1000, 10_000):
        with fresh(server) as app:
            ids = fill(app, count, delay=0)
            if count > 1:
                yield f"{count:,} queues with a job each: jobs/s", f"{drain(app, count).rate:,.0f}"
            else:
                app.drain("--quiet")
            yield from at_rest(server, app, f"{count:,} emptied", ids[len(ids) // 2])
        if count > 1:
            with fresh(server) as app:
                yield from at_rest(
                    server, app, f"{count:,} with a delayed job", fill(app, count, 3600)[0]
                )


def fill(app: App, count: int, delay: float) -> list[str]:
    jobs = [Envelope(new_id(), f"q{n}", "jobs.empty", b"{}", delay=delay) for n in range(count)]
    for batch in batches(jobs):
        app.backend.push(batch)
    return [job.id for job in jobs]


def at_rest(server: Redis, app: App, title: str, id: str) -> Rows:
    def cpu() -> float:
        with server.client() as client:
            info = client.info("cpu")
        return float(info["used_cpu_sys"] + info["used_cpu_user"])

    def status_seconds() -> float:
        began = time.perf_counter()
        assert or_finished(app.backend, id, look_up(app.backend, id)).status != "unknown"
        return time.perf_counter() - began

    worker = app.worker("--quiet")
    time.sleep(SETTLE_SECONDS)
    before = cpu()
    time.sleep(IDLE_SECONDS)
    yield (
        f"{title}: Redis's share of a core for an idle worker",
        f"{(cpu() - before) / IDLE_SECONDS:.2%}",
    )
    worker.stop()
    yield (
        f"{title}: `status()`, ms",
        f"{1000 * statistics.median(status_seconds() for _ in range(9)):.1f}",
    )
