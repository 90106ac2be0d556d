"""What one job that crashes its runner costs the hundred jobs beside it."""

import statistics
import time

from benchmarks.conditions.bench import RUNS, Rows, fresh, load
from benchmarks.stores import Server

JOBS, SECONDS, CONCURRENCY = 300, 2.0, 100
CRASHES = {
    "at its start": (0, 0),
    "after 0.5 s": (0.5, 0.5),
    "after 1.5 s": (1.5, 1.5),
    "at a random moment": (0, SECONDS),
}


def measure(server: Server) -> Rows:
    plain = seconds_for_all(server, None)
    yield "With no crash, s", f"{plain:.1f}"
    for title, within in CRASHES.items():
        took = statistics.median(seconds_for_all(server, within) for _ in range(RUNS))
        yield f"One crashes {title}: times as long", f"{took / plain:.1f}"


def seconds_for_all(server: Server, crashes_within: tuple[float, float] | None) -> float:
    with fresh(server) as app:
        load(app, CONCURRENCY // 2, "risky", seconds=SECONDS)
        load(app, 1, "risky", seconds=SECONDS, crashes_within=crashes_within)
        load(app, JOBS - CONCURRENCY // 2 - 1, "risky", seconds=SECONDS)
        app.worker("--quiet", "--concurrency", CONCURRENCY)
        app.wait_for_counts(0, 0, 0, int(crashes_within is not None), timeout=300)
        return time.time() - app.records()[0]["time"]
