"""How soon the dashboard and the commands answer on a large store, and what a viewer costs workers.

The store holds 1,000,000 ready jobs in one queue, 100,000 failed ones in two, and a day's metrics
of 20 jobs.
"""

import http.client
import json
import re
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

import psycopg

from benchmarks.conditions.bench import RUNS, Rows, cpu_seconds, fresh
from benchmarks.stores import Server
from queuekit import metrics
from queuekit.contracts import Attempts, Backend, Envelope
from queuekit.ids import new_id
from tests.servers import Postgres
from tests.support import App, Process, wait_until

READY, FAILED = 1_000_000, 100_000
PHASES, REFRESHES, REFRESH_SECONDS = 8, 3, 2
JOBS = """
    import time
    from queuekit import job

    @job(name="shop.send")
    def send(n: int, email: str):
        end = time.thread_time() + 0.0002
        while time.thread_time() < end:
            pass
"""
PAGES = {
    "Overview, queues, workers, batches, schedules": (
        *("/", "/?period=day", "/queues", "/workers", "/batches", "/schedules"),
    ),
    "A job, or a list's first page": ("/jobs/{id}", "/jobs", "/jobs?state=failed"),
    "A search that finds nothing": ("/jobs?q=nowhere", "/jobs?state=failed&q=nowhere"),
}
COMMANDS = (
    *("stats", "jobs", "jobs --state ready --offset 999950", "failed", "show {id}", "retry {id}"),
    *("forget {id}", "cancel {ready}", "pause mail", "resume mail", "restart"),
    *("dispatch other.job --no-check --queue other", "clear --queue other --force"),
    *("prune --hours 48 --force", "schedule", "migrate", "doctor"),
)


def measure(server: Server) -> Rows:
    with fresh(server) as app:
        app.project.write("shop.py", JOBS)
        fill(app.backend)
        if isinstance(server, Postgres):  # as autovacuum would, within a minute or two
            with psycopg.connect(app.project.env["DATABASE_URL"], autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")
        dashboard = app.project.start("-m", "queuekit", "dashboard", "--port", 0)
        dashboard.wait_for_output("Ctrl-C")
        port = int(re.search(r":(\d+)/ \(", dashboard.output)[1])
        yield from time_pages(port, app.backend)
        yield from time_commands(app)
        yield from time_workers(port, dashboard, app)
        yield from time_large_changes(app)


def fill(store: Backend) -> None:
    def job(n: int, queue: str, **fields: object) -> Envelope:
        payload = b'{"n":%d,"email":"user%d@example.com"}' % (n, n)
        return Envelope(new_id(), queue, "shop.send", payload, **fields)

    now = time.time()
    notes = json.dumps({"failures": 3, "traceback": '  File "shop.py", line 12, in send\n' * 20})
    for start in range(0, READY, 1000):
        store.push([job(n, "default") for n in range(start, start + 1000)])
    for start in range(0, FAILED, 1000):
        store.push(
            [
                job(n, ("default", "mail")[n % 2], failed=True, at=now - 3600 + n / 100, attempts=h)
                for n in range(start, start + 1000)
                for h in [Attempts(3, 0, f"{'ABCDE'[n % 5]}Error: order {n} was refused", notes)]
            ]
        )
    times = dict.fromkeys(range(50, 80), 10.0)
    for minutes in (*range(1440, 60, -20), *range(60)):
        figures = {
            ("default", f"shop.job{n}"): metrics.Figures(300, 2, 1, times, times) for n in range(20)
        }
        metrics.add(store, figures, now - 60 * minutes)


def seconds(step: Callable[[], object]) -> float:
    began = time.perf_counter()
    step()
    return time.perf_counter() - began


def slowest_ms(steps: list[Callable[[], object]]) -> str:
    medians = [statistics.median(seconds(step) for _ in range(RUNS)) for step in steps]
    return f"{1000 * max(medians):,.0f}"


def fetch(port: int, path: str, *, afresh: bool = False) -> str:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
        client.request("GET", path, headers={"Cache-Control": "no-cache"} if afresh else {})
        response = client.getresponse()
        assert response.status == 200, (path, response.status)
        return response.read().decode()


def time_pages(port: int, store: Backend) -> Rows:
    id = store.browse("mail", "failed", 0, 1)[0].id
    for title, paths in PAGES.items():
        steps = [partial(fetch, port, path.format(id=id)) for path in paths]
        afresh = slowest_ms([partial(step, afresh=True) for step in steps])
        yield f"{title}, ms", f"{slowest_ms(steps)} ({afresh})"


def time_commands(app: App) -> Rows:
    failed = [job.id for job in app.backend.browse("mail", "failed", 0, 200)]
    ready = [job.id for job in app.backend.browse("default", "ready", 0, 200)]

    def run(command: str) -> None:
        app.cli(*command.format(id=failed.pop(), ready=ready.pop()).split())

    for command in COMMANDS:
        title = command if "--offset" in command else command.split()[0]
        yield f"`{title}`, ms", slowest_ms([partial(run, command)])


def time_workers(port: int, dashboard: Process, app: App) -> Rows:
    """Jobs that compute for 0.2 ms keep every core busy, so a viewer's work is at their cost."""

    def reached() -> tuple[int, float]:
        first = app.backend.browse("default", "ready", 0, 1)[0]
        return json.loads(first.payload)["n"], time.monotonic()

    worker = app.project.worker("--queue", "default", "--quiet")
    wait_until(lambda: reached()[0] > 10_000, 120, "the worker to start")
    rates: dict[bool, list[float]] = {False: [], True: []}
    cpu = cpu_seconds(dashboard)
    for phase in range(PHASES):
        watched = phase % 4 in (1, 2)  # so that a steady drift favours neither
        first, began = reached()
        for refresh in range(1, 1 + REFRESHES):
            if watched:
                fetch(port, "/")
            time.sleep(max(began + refresh * REFRESH_SECONDS - time.monotonic(), 0))
        last, ended = reached()
        rates[watched].append((last - first) / (ended - began))
    share = (cpu_seconds(dashboard) - cpu) / (PHASES / 2 * REFRESHES * REFRESH_SECONDS)
    worker.stop()
    change = statistics.mean(rates[True]) / statistics.mean(rates[False]) - 1
    yield "With the overview open: the dashboard's share of a core", f"{share:.1%}"
    yield "With the overview open: change in a busy worker's rate", f"{change:+.0%}"


def time_large_changes(app: App) -> Rows:
    for title, state, command in (
        ("retry --all", "failed", ("retry", "--all")),
        ("clear", "ready", ("clear", "--queue", "default", "--force")),
    ):
        before = app.backend.counts()
        took = seconds(partial(app.cli, *command, timeout=600))
        after = app.backend.counts()
        left = [sum(getattr(each, state) for each in c.values()) for c in (before, after)]
        yield f"`{title}`, jobs/s", f"{round((left[0] - left[1]) / took, -2):,.0f}"
