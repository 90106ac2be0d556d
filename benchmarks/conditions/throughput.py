"""A worker's rate behind large backlogs, and with jobs that are not empty."""

import secrets
import statistics
import time
from collections.abc import Callable

from benchmarks.conditions.bench import (
    RUNS,
    Rows,
    drain,
    fresh,
    load,
    median_rate,
    reload_and_drain,
)
from benchmarks.results import format_figure
from benchmarks.stores import Server
from queuekit.admin.changing import clear
from queuekit.contracts import Reserved
from queuekit.worker.supervisor.reporting.recorder import Recorder
from tests.servers import Proxy, Redis, SQLite
from tests.support import wait_until

JOBS, MILLION = 100_000, 1_000_000


def backlogs(server: Server) -> Rows:
    """The usual rate is measured before and after the others, since a machine's speed drifts."""
    with fresh(server) as app:
        usual = reload_and_drain(app, JOBS)
    with fresh(server) as app:
        load(app, MILLION - JOBS)
        deep = reload_and_drain(app, JOBS)
        if isinstance(server, Redis):
            with server.client() as client:
                size = client.info()["used_memory"] / (MILLION - JOBS)
    with fresh(server) as app:
        load(app, MILLION, options={"delay": 86400})
        beside = reload_and_drain(app, JOBS)
    with fresh(server) as app:
        usual += reload_and_drain(app, JOBS)
    rate = median_rate(usual)
    yield "100,000 waiting: jobs/s", format_figure(rate)
    yield "1,000,000 waiting: share of that", f"{median_rate(deep) / rate:.0%}"
    yield "1,000,000 delayed beside: share of that", f"{median_rate(beside) / rate:.0%}"
    for count, runs in ((JOBS, usual), (MILLION, deep)):
        peak = max(run.peak_megabytes for run in runs)
        yield f"{count:,} waiting: peak memory of supervisor and runner, MB", f"{peak:.0f}"
    if isinstance(server, Redis):
        yield "Bytes in the store for each waiting job", f"{size:.0f}"


def shapes(server: Server) -> Rows:
    for title, jobs, arguments in (
        ("Payloads of 1 KB", 30_000, {"text": secrets.token_urlsafe(750)}),
        ("Payloads of 100 KB", 1000, {"text": secrets.token_urlsafe(75_000)}),
        ("Jobs that all fail, each with an error of its own", 5000, {"name": "failing"}),
    ):
        with fresh(server) as app:
            rate = median_rate(reload_and_drain(app, jobs, **arguments))
            yield f"{title}: jobs/s", format_figure(rate)
    with fresh(server) as app:
        runs = []
        for _ in range(RUNS):
            for queue in range(100):
                load(app, 500, options={"queue": f"q{queue}"})
            runs.append(drain(app, 50_000))
        yield "100 queues of 500: jobs/s", format_figure(median_rate(runs))
    if not isinstance(server, SQLite):
        with fresh(server) as app, Proxy(server, app.project.env) as proxy:
            proxy.delay(0.0005)
            load(app, RUNS * 50_000)
            runs = [drain(app, 50_000, env=proxy.env) for _ in range(RUNS)]
            yield "1 ms more for a round trip: jobs/s", format_figure(median_rate(runs))


def slow_jobs(server: Server) -> Rows:
    for kind, name in (("Sync", "waiting"), ("Async", "awaiting")):
        with fresh(server) as app:
            runs = reload_and_drain(app, 20_000, "--concurrency", 100, name=name, seconds=0.01)
            share = median_rate(runs) / 10_000
            yield f"{kind} waits of 10 ms, 100 at once: share of the ideal", f"{share:.0%}"
    with fresh(server) as app:
        load(app, RUNS * 900, "computing", seconds=0.005)
        gains = [drain(app, 600, "--processes", 2).rate / drain(app, 300).rate for _ in range(RUNS)]
        yield "5 ms of CPU: two processes against one", f"{statistics.median(gains):.2f}x"
    with fresh(server) as app:
        app.send_many("waiting", ({"seconds": 0.2 * (n % 500 == 0)} for n in range(60_001)))
        rate = drain(app, 60_001, "--concurrency", 4).rate
        yield "One job in 500 takes 0.2 s, 4 at once: share of the ideal", f"{rate / 10_000:.0%}"


def operating(server: Server) -> Rows:
    """What the metrics cost is too little for two drains to show, so their own code is timed."""
    with fresh(server) as app:
        load(app, JOBS)
        rate = drain(app, JOBS).rate
    recorder, took = Recorder(), [1e-6] * 1000
    jobs = [Reserved(str(n), "default", "token", "jobs.empty", b"") for n in range(1000)]
    began = time.process_time()
    for _ in range(1000):
        recorder.reserved(jobs, took)
        recorder.succeeded(jobs, took)
    each = (time.process_time() - began) / MILLION
    yield "Metrics: their CPU time as a share of a drain", f"{each * rate:.1%}"

    def until(condition: Callable[[int, int], bool]) -> str:
        began = time.monotonic()
        wait_until(lambda: condition(app.counts("steady")[2], app.counts("burst")[2]))
        return f"{time.monotonic() - began:.1f}"

    with fresh(server) as app:
        load(app, 1000, "waiting", {"queue": "steady"}, seconds=0.5)
        app.worker("--quiet", "--balance", "auto", "--processes", 2, "--concurrency", 5)
        until(lambda steady, burst: steady >= 10)
        load(app, 10_000, "waiting", {"queue": "burst"}, seconds=0.5)
        yield "`--balance auto`: until a burst has 8 of 10 slots, s", until(lambda _, n: n >= 8)
        clear(app.backend, "burst")
        yield "`--balance auto`: until they are back, s", until(lambda n, _: n >= 10)
