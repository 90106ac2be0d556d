"""A producer and a worker together for five minutes, which leaves PostgreSQL with dead rows."""

import statistics
import time

from benchmarks.conditions.bench import Rows, fresh, megabytes
from benchmarks.stores import Server
from tests.support import wait_until

SECONDS, RATE, PUSHES_A_SECOND = 300, 5000, 50


def measure(server: Server) -> Rows:
    with fresh(server) as app:
        worker = app.worker("--quiet")
        wait_until(lambda: app.backend.read_records("worker"))
        began, memory = time.time(), []
        for tick in range(SECONDS * PUSHES_A_SECOND):
            time.sleep(max(began + tick / PUSHES_A_SECOND - time.time(), 0))
            now = time.time()
            jobs = ({"sent": now, "note": not n} for n in range(RATE // PUSHES_A_SECOND))
            app.send_many("timed", jobs)
            if tick % (60 * PUSHES_A_SECOND) == 30 * PUSHES_A_SECOND:
                memory.append(megabytes(worker))
        app.wait_until_empty()
        rate = SECONDS * RATE / (time.time() - began)
        waits = [1000 * each["waited"] for each in app.records() if "waited" in each]
    yield "Jobs dispatched and done, a second", f"{rate:,.0f}"
    minute = 60 * PUSHES_A_SECOND
    for start in range(0, len(waits), minute):
        part = waits[start : start + minute]
        figure = f"{statistics.median(part):.0f}, {statistics.quantiles(part, n=100)[98]:.0f}"
        yield f"Minute {start // minute + 1}: median and p99 wait, ms", figure
    yield "Worker's memory in the first and last minute, MB", f"{memory[0]:.0f}, {memory[-1]:.0f}"
