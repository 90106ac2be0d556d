"""How soon queuekit starts, and what a worker costs while it has nothing to do."""

import random
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext

from benchmarks.conditions.bench import RUNS, Rows, cpu_seconds, fresh, load
from benchmarks.stores import Server
from tests.servers import Proxy, SQLite
from tests.support import App

SETTLE_SECONDS, IDLE_SECONDS, WAKES = 4, 20, 11
IMPORT = "import time; t = time.perf_counter(); import queuekit; print(time.perf_counter() - t)"


def measure(server: Server) -> Rows:
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5)]
    yield "`import queuekit`, ms", f"{1000 * statistics.median(imports):.0f}"
    with fresh(server) as app:
        starts = [first_job(app) for _ in range(RUNS)]
        yield "From `queuekit work` to its first job, s", f"{statistics.median(starts):.2f}"
        with (
            nullcontext() if isinstance(server, SQLite) else Proxy(server, app.project.env) as proxy
        ):
            yield from at_rest(app, proxy)
        yield "Wake after 1 to 2 s without a job: median, ms", f"{1000 * late_wake(app):.1f}"


def first_job(app: App) -> float:
    load(app, 1)
    began = time.time()
    app.drain("--quiet")
    return app.records()[-1]["first"] - began


def at_rest(app: App, proxy: Proxy | None) -> Rows:
    worker = app.project.worker("--quiet", "--processes", 4, env=proxy and proxy.env)
    time.sleep(SETTLE_SECONDS)
    requests, cpu = proxy.requests if proxy else 0, cpu_seconds(worker)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(worker) - cpu) / IDLE_SECONDS
    yield "Idle with 4 runners: share of a core", f"{share:.2%}"
    if proxy:
        yield "Idle: round trips a second", f"{(proxy.requests - requests) / IDLE_SECONDS:.1f}"
    worker.stop()


def late_wake(app: App) -> float:
    """The comparison's jobs come closer together, when a worker that polls does so more often."""
    app.worker("--quiet")
    pauses = random.Random(0)
    for _ in range(1 + WAKES):
        time.sleep(pauses.uniform(1, 2))
        app.send("timed", sent=time.time(), note=True)
    app.wait_until_empty()
    return statistics.median([each["waited"] for each in app.records() if "waited" in each][1:])
