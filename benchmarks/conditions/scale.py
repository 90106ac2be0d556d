"""What a job and an idle worker cost the store, as the number of workers grows."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.conditions.bench import Rows, fresh, load, server_cpu_seconds
from benchmarks.stores import Server
from queuekit import ConnectionFailed, OutcomeUnknown
from tests.servers import Proxy, Redis, RedisCluster, SQLite
from tests.support import App, Project, wait_until

WORKERS = (1, 4, 16, 32)
SETTLE_SECONDS, IDLE_SECONDS = 3, 10
SINGLE_JOBS, SINGLE_GAP, BULK_JOBS = 400, 0.01, 120_000
QUEUES = [f"queue{number}" for number in range(12)]
TIMED_OUT = "timed out"
Meter = Callable[[], tuple[float, int]]
"""Reads the store's CPU seconds, and the round trips that it has answered."""


def measure(server: Server) -> Rows:
    if isinstance(server, SQLite):
        return
    with fresh(server) as app, ExitStack() as stack:
        if isinstance(server, Redis):
            yield from _grow(app, partial(_read_redis, [server]), ["default"], {})
            return
        proxy = stack.enter_context(Proxy(server, app.project.env))
        app.backend.migrate()
        yield from _grow(
            app, lambda: (server_cpu_seconds(server), proxy.requests), ["default"], proxy.env
        )


def on_a_cluster(server: Server) -> Rows:
    """The jobs are spread evenly over twelve queues, and every worker serves them all."""
    with (
        RedisCluster() as cluster,
        TemporaryDirectory() as folder,
        closing(Project(Path(folder), cluster.env)) as project,
    ):
        app, shards = App(project), cluster.primaries
        project.write("jobs.py", Path(__file__).with_name("jobs.py").read_text())
        with closing(app.backend):
            yield from _grow(app, partial(_read_redis, shards), QUEUES, {})
            before = list(map(server_cpu_seconds, shards))
            _send_in_bulk(app, QUEUES)
            used = [server_cpu_seconds(s) - b for s, b in zip(shards, before, strict=True)]
        yield "The busiest shard's part of that CPU", f"{max(used) / sum(used):.0%}"


def _read_redis(servers: list[Redis]) -> tuple[float, int]:
    reads = 0
    for server in servers:
        with server.client() as client:
            reads += client.info("stats")["total_reads_processed"]
    return sum(map(server_cpu_seconds, servers)), reads


def _grow(app: App, meter: Meter, queues: list[str], env: dict[str, str]) -> Rows:
    def cost(work: Callable[[], object]) -> tuple[float, int]:
        cpu, trips = meter()
        work()
        return (now := meter())[0] - cpu, now[1] - trips

    rows: dict[str, dict[int, str]] = {}
    unused, _ = cost(partial(time.sleep, IDLE_SECONDS))
    for started, count in zip((0, *WORKERS), WORKERS, strict=False):
        for _ in range(count - started):
            app.worker("--quiet", env=env)
        wait_until(lambda count=count: len(app.backend.read_records("worker")) == count, 300)
        time.sleep(SETTLE_SECONDS)
        cpu, trips = cost(partial(time.sleep, IDLE_SECONDS))
        each = IDLE_SECONDS * count
        figures = {"Idle worker": f"{max(cpu - unused, 0) / each:.2%} ({trips / each:.1f})"}
        cpu, trips = cost(partial(_send_singly, app, queues))
        figures["Single job"] = f"{1e6 * cpu / SINGLE_JOBS:,.0f} ({trips / SINGLE_JOBS:.1f})"
        try:
            cpu, trips = cost(partial(_send_in_bulk, app, queues))
            figures["Job in bulk"] = f"{1e6 * cpu / BULK_JOBS:,.1f} ({trips / BULK_JOBS:.3f})"
        except (ConnectionFailed, OutcomeUnknown):
            figures["Job in bulk"] = TIMED_OUT
        for title, figure in figures.items():
            rows.setdefault(title, {})[count] = figure
        if TIMED_OUT in figures.values():
            break
    for title, by_count in rows.items():
        for count, figure in by_count.items():
            yield f"{title}, with {count}", figure


def _send_singly(app: App, queues: list[str]) -> None:
    for number in range(SINGLE_JOBS):
        app.send("empty", {"queue": queues[number % len(queues)]})
        time.sleep(SINGLE_GAP)
    _wait_until_run(app, queues)


def _send_in_bulk(app: App, queues: list[str]) -> None:
    for queue in queues:
        load(app, BULK_JOBS // len(queues), options={"queue": queue})
    _wait_until_run(app, queues)


def _wait_until_run(app: App, queues: list[str]) -> None:
    """Counting the jobs would cost a SQL store more than running them."""
    for queue in queues:
        while any(app.backend.browse(queue, state, 0, 1) for state in ("ready", "running")):
            time.sleep(0.1)
