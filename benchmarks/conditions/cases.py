"""Each case yields rows of a title and a figure."""

import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from benchmarks.conditions.bench import drain, fresh, load, processes
from benchmarks.stores import Server
from queuekit.contracts import Reserved
from queuekit.operations.changing import clear
from queuekit.worker.supervisor.reporting.recorder import Recorder
from tests.servers import Proxy, Redis, SQLite
from tests.support import Process, wait_until

Rows = Iterator[tuple[str, str]]
JOBS, MILLION = 100_000, 1_000_000


def backlogs(server: Server) -> Rows:
    with fresh(server) as app:
        load(app, JOBS)
        usual = drain(app, JOBS)
    yield "100,000 waiting: jobs/s", f"{usual.rate:,.0f}"
    yield "Peak memory of supervisor and runner, MB", f"{usual.peak_megabytes:.0f}"
    with fresh(server) as app:
        load(app, MILLION)
        if isinstance(server, Redis):
            with server.client() as client:
                yield "Bytes for each waiting job", f"{client.info()['used_memory'] / MILLION:.0f}"
        deep = drain(app, JOBS)
    yield "1,000,000 waiting: share of that rate", f"{deep.rate / usual.rate:.0%}"
    yield "1,000,000 waiting: peak memory, MB", f"{deep.peak_megabytes:.0f}"
    with fresh(server) as app:
        load(app, MILLION, options={"delay": 86400})
        load(app, JOBS)
        yield "1,000,000 delayed beside: share", f"{drain(app, JOBS).rate / usual.rate:.0%}"


def shapes(server: Server) -> Rows:
    for title, jobs, name, arguments in (
        ("Payloads of 1 KB", 30_000, "empty", {"text": secrets.token_urlsafe(750)}),
        ("Payloads of 100 KB", 1500, "empty", {"text": secrets.token_urlsafe(75_000)}),
        ("Jobs that all fail", 5000, "failing", {}),
    ):
        with fresh(server) as app:
            load(app, jobs, name, **arguments)
            yield f"{title}: jobs/s", f"{drain(app, jobs).rate:,.0f}"
    with fresh(server) as app:
        for queue in range(100):
            load(app, 500, options={"queue": f"q{queue}"})
        yield "100 queues of 500: jobs/s", f"{drain(app, 50_000).rate:,.0f}"
    if not isinstance(server, SQLite):
        with fresh(server) as app, Proxy(server, app.project.env) as proxy:
            load(app, 50_000)
            proxy.delay(0.0005)
            yield (
                "1 ms more for a round trip: jobs/s",
                f"{drain(app, 50_000, env=proxy.env).rate:,.0f}",
            )


def slow_jobs(server: Server) -> Rows:
    for kind, name in (("Sync", "waiting"), ("Async", "awaiting")):
        with fresh(server) as app:
            load(app, 20_000, name, seconds=0.01)
            rate = drain(app, 20_000, "--concurrency", 100).rate
            yield f"{kind} waits of 10 ms, 100 at once: share of the ideal", f"{rate / 10_000:.0%}"
    with fresh(server) as app:
        load(app, 1200, "computing", seconds=0.005)
        one, two = drain(app, 400).rate, drain(app, 800, "--processes", 2).rate
        yield "5 ms of CPU: two processes against one", f"{two / one:.2f}x"
    with fresh(server) as app:
        app.send_many("waiting", ({"seconds": 0.2 * (n % 500 == 0)} for n in range(20_001)))
        rate = drain(app, 20_001, "--concurrency", 4).rate
        yield "One job in 500 takes 0.2 s, 4 at once: share of the ideal", f"{rate / 10_000:.0%}"


def at_rest(server: Server) -> Rows:
    with fresh(server) as app, ExitStack() as stack:
        starts = []
        for _ in range(3):
            load(app, 1)
            began = time.time()
            app.drain("--quiet")
            starts.append(app.records()[-1]["first"] - began)
        yield "From `queuekit work` to its first job, s", f"{statistics.median(starts):.2f}"
        proxy = (
            None
            if isinstance(server, SQLite)
            else stack.enter_context(Proxy(server, app.project.env))
        )
        worker = app.project.worker("--quiet", env=proxy and proxy.env)
        time.sleep(4)
        requests, cpu = proxy.requests if proxy else 0, _cpu(worker)
        time.sleep(10)
        yield "Idle: share of a core", f"{(_cpu(worker) - cpu) / 10:.1%}"
        if proxy:
            yield "Idle: round trips a second", f"{(proxy.requests - requests) / 10:.1f}"
    code = "import time; t = time.perf_counter(); import queuekit; print(time.perf_counter() - t)"
    runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    yield "`import queuekit`, ms", f"{1000 * statistics.median(runs):.0f}"


def operating(server: Server) -> Rows:
    """What the history costs is too little for two drains to show, so its own code is timed."""
    with fresh(server) as app:
        load(app, JOBS)
        rate = drain(app, JOBS).rate
    recorder, took = Recorder(), [1e-6] * 1000
    jobs = [Reserved(str(n), "default", "token", "jobs.empty", b"") for n in range(1000)]
    began = time.process_time()
    for _ in range(1000):
        recorder.reserved(jobs, 1.0)
        recorder.succeeded(jobs, took)
    each = (time.process_time() - began) / MILLION
    yield "History: its CPU time as a share of a drain", f"{each * rate:.1%}"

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


def steady(server: Server, seconds: int = 300, rate: int = 5000) -> Rows:
    """A producer and a worker together, which leaves PostgreSQL with dead rows."""
    with fresh(server) as app:
        worker = app.worker("--quiet")
        wait_until(lambda: app.backend.read_records("worker"))
        began = time.time()
        for tick in range(seconds * 50):
            time.sleep(max(began + tick / 50 - time.time(), 0))
            now = time.time()
            app.send_many("timed", ({"sent": now, "note": not n} for n in range(rate // 50)))
        app.wait_until_empty()
        worker.stop()
        waits = [1000 * each["waited"] for each in app.records() if "waited" in each]
    fifth = len(waits) // 5
    for title, part in (("first", waits[:fifth]), ("last", waits[-fifth:])):
        figure = f"{statistics.median(part):.1f}, {statistics.quantiles(part, n=100)[98]:.0f}"
        yield (
            f"{rate:,} jobs/s for {seconds} s: median and p99 wait in the {title} fifth, ms",
            figure,
        )


def _cpu(worker: Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes(worker))
