"""How soon the dashboard and the commands answer on a large store, and what a viewer costs workers.

Run `python -m benchmarks.large_store [STORE ...]`. The store holds 1,000,000 ready jobs in one
queue, 100,000 failed ones in two, and a day's history of 20 jobs.
"""

import argparse
import http.client
import io
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, redirect_stderr, redirect_stdout, suppress
from itertools import count
from pathlib import Path

import psutil

from queuekit import cli
from queuekit.contracts import Backend, Envelope, History
from queuekit.contracts.spec import new_id
from queuekit.jobs.handler import handlers
from queuekit.settings import connections
from queuekit.tracking import history
from tests.servers import MySQL, Postgres
from tests.support import Project, Store, stores, wait_until

READY, FAILED, RUNS = 1_000_000, 100_000, 3
PHASES, PHASE_SECONDS, REFRESH_SECONDS = 8, 6, 2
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
    "overview, last hour": "/",
    "overview, last day": "/?period=day",
    "queues": "/queues",
    "ready jobs": "/jobs",
    "ready jobs, last page": "/jobs?before=end",
    "failed jobs": "/jobs?state=failed",
    "search of ready jobs": "/jobs?q=nowhere",
    "search of failed jobs": "/jobs?state=failed&q=nowhere",
    "one job": "/jobs/{id}",
    "failures": "/failures",
    "workers": "/workers",
    "batches": "/batches",
    "schedules": "/schedules",
}
COMMANDS = (
    *("stats", "jobs", "jobs --state ready --offset 999950", "failed", "show {id}"),
    *("retry {id}", "forget {id}", "cancel {ready}", "pause mail", "resume mail", "restart"),
    *("dispatch other.job --no-check --queue other", "clear --queue other --force"),
    *("prune --hours 48 --force", "schedule", "migrate"),
)

Figure = tuple[str, str]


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
                job(n, ("default", "mail")[n % 2], failed=True, at=now - 3600 + n / 100, history=h)
                for n in range(start, start + 1000)
                for h in [History(3, 0, f"{'ABCDE'[n % 5]}Error: order {n} was refused", notes)]
            ]
        )
    times = dict.fromkeys(range(50, 80), 10.0)
    for minutes in (*range(1440, 60, -20), *range(60)):
        figures = {
            ("default", f"shop.job{n}"): history.Figures(300, 2, 1, times, times) for n in range(20)
        }
        history.add(store, figures, now - 60 * minutes)


def median_ms(step: Callable[[], object]) -> str:
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return f"{statistics.median(times) * 1000:5.0f} ms"


def fetch(port: int, path: str, *, afresh: bool = False) -> str:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
        client.request("GET", path, headers={"Cache-Control": "no-cache"} if afresh else {})
        response = client.getresponse()
        assert response.status == 200, (path, response.status)
        return response.read().decode()


def time_pages(port: int, store: Backend) -> Iterator[Figure]:
    id = store.browse("mail", "failed", 0, 1)[0].id
    for label, path in PAGES.items():
        path = path.format(id=id)
        reach = re.search(r"(?:Searched 1 to|the newest) ([\d,]+)", fetch(port, path))
        afresh = median_ms(lambda path=path: fetch(port, path, afresh=True))
        shared = median_ms(lambda path=path: fetch(port, path))
        yield label, f"{afresh} afresh, {shared} cached" + (f", read {reach[1]}" if reach else "")


def time_commands(project: Project, store: Backend) -> Iterator[Figure]:
    failed = [job.id for job in store.browse("mail", "failed", 0, 200)]
    ready = [job.id for job in store.browse("default", "ready", 0, 200)]

    def words(command: str) -> list[str]:
        return command.format(id=failed.pop(), ready=ready.pop()).split()

    def here(command: str) -> None:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            try:
                cli.main(words(command))
            except SystemExit as end:
                assert not end.code, errors.getvalue()

    os.environ.update(project.env)
    with chdir(project.path):
        connections.reset()
        for command in COMMANDS:
            inside = median_ms(lambda command=command: here(command))
            apart = median_ms(lambda command=command: project.cli(*words(command)))
            yield f"queuekit {command}"[:40], f"{inside} in-process, {apart} as a process"
    connections.reset()
    forget_settings()
    handlers.clear()  # `schedule` has imported this project, and the next store has its own
    sys.modules.pop("shop")


def foreign_cpu() -> float:
    """Seconds used by programs that are no part of this benchmark, from some fixed moment."""
    times, me = psutil.cpu_times(), psutil.Process()
    used = times.user + times.nice + times.system
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            used -= sum(process.cpu_times()[:4])
    return used


def time_workers(port: int, pid: int, project: Project, store: Backend) -> Iterator[Figure]:
    """Jobs that compute for 0.2 ms keep every core busy, so a viewer's work is at their cost."""

    def reached() -> tuple[int, float]:
        return json.loads(store.browse("default", "ready", 0, 1)[0].payload)["n"], time.monotonic()

    worker = project.worker("--queue", "default", "--quiet")
    wait_until(lambda: reached()[0] > 10_000, 120, "the worker to start")
    rates: dict[bool, list[float]] = {False: [], True: []}
    others = {False: 0.0, True: 0.0}
    cpu = sum(psutil.Process(pid).cpu_times()[:2])
    for phase in range(PHASES):
        watched = phase % 4 in (1, 2)  # so that a steady drift favours neither
        (first, began), foreign = reached(), foreign_cpu()
        for refreshes in count(1):
            if watched:
                fetch(port, "/")
            time.sleep(max(began + refreshes * REFRESH_SECONDS - time.monotonic(), 0))
            if time.monotonic() - began >= PHASE_SECONDS:
                break
        last, ended = reached()
        rates[watched].append((last - first) / (ended - began))
        others[watched] += (foreign_cpu() - foreign) / (ended - began) / (PHASES / 2)
    cpu = sum(psutil.Process(pid).cpu_times()[:2]) - cpu
    worker.stop()
    alone, watched_rate = (statistics.mean(rates[key]) for key in (False, True))
    each = {key: ", ".join(f"{rate:,.0f}" for rate in own) for key, own in rates.items()}
    yield (
        "cores used by other programs",
        f"{others[False]:.2f} unwatched, {others[True]:.2f} watched",
    )
    yield "jobs a second, unwatched", each[False]
    yield "jobs a second, with the overview open", f"{each[True]} ({watched_rate / alone - 1:+.1%})"
    yield (
        "the dashboard's process, while watched",
        f"{cpu / (PHASES / 2 * PHASE_SECONDS):.1%} of a core",
    )


def measure(name: str, parts: list[str], buffer_pool: str | None) -> Iterator[Figure]:
    server = stores.new_server(name, durable=name != "redis")
    if isinstance(server, MySQL) and buffer_pool:
        server.options["innodb-buffer-pool-size"] = buffer_pool
    with server, tempfile.TemporaryDirectory() as folder:
        env = Store.on(server, name).env
        store = connections.Configuration(env, Path(folder), {}).connection().backend
        with closing(Project(Path(folder), env)) as project, closing(store):
            project.write("shop.py", JOBS)
            fill(store)
            if isinstance(server, Postgres):  # as autovacuum would, within a minute or two
                vacuum(env["DATABASE_URL"])
            dashboard = project.start("-m", "queuekit", "dashboard", "--port", 0)
            dashboard.wait_for_output("Ctrl-C")
            port = int(re.search(r":(\d+)/ \(", dashboard.output)[1])
            if "pages" in parts:
                yield from time_pages(port, store)
            if "commands" in parts:
                yield from time_commands(project, store)
            if "workers" in parts:
                yield from time_workers(port, dashboard.pid, project, store)


def vacuum(url: str) -> None:
    import psycopg

    with psycopg.connect(url.replace("+psycopg", ""), autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")


def forget_settings() -> None:
    for key in [key for key in os.environ if key.startswith(("QUEUE_", "REDIS_", "DATABASE_"))]:
        del os.environ[key]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_store", description=__doc__)
    parser.add_argument("stores", nargs="*", metavar="STORE", help=", ".join(stores.DEFAULT))
    parts = ["pages", "commands", "workers"]
    parser.add_argument("--only", action="append", choices=parts, help="measure only this part")
    parser.add_argument("--buffer-pool", metavar="SIZE", help="MariaDB's, such as 1G [its 128M]")
    arguments = parser.parse_args()
    names = arguments.stores or stores.DEFAULT
    if unknown := set(names) - set(stores.DEFAULT):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(stores.DEFAULT)}")
    forget_settings()
    for name in names:
        for what, figure in measure(name, arguments.only or parts, arguments.buffer_pool):
            print(f"{name:<9} {what:<40} {figure}  [load {os.getloadavg()[0]:.1f}]", flush=True)


if __name__ == "__main__":
    main()
