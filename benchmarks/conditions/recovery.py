"""How soon jobs restart after a crash, and what a worker costs while its store is down."""

import os
import signal
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from benchmarks.conditions.bench import RUNS, Rows, cpu_seconds, fresh
from benchmarks.stores import Server
from queuekit.liveness.heartbeats import read_presences
from tests.servers import SQLite
from tests.support import App, wait_until

LEASE, OUTAGE = 30, 60
ELSEWHERE = """
    import socket
    from queuekit.cli import main

    socket.gethostname = lambda: "machine-{}"
    main(["work", "--id", "named"])
"""


def measure(server: Server) -> Rows:
    for title, trial, runs in (
        ("From the crash of its runner", crashed_runner, RUNS),
        ("From the launch of a worker with the same `--id`", same_id, RUNS),
        ("The same, as if on another machine", same_id_elsewhere, RUNS),
        ("From the death of its machine, just after a renewal", dead_machine, 1),
    ):
        times = []
        for _ in range(runs):
            with busy(server) as app:
                times.append(trial(app))
        yield f"{title}, s", f"{max(times):.2f}"
    with busy(server) as app:
        yield from outage(app, server)


@contextmanager
def busy(server: Server) -> Iterator[App]:
    """With one job that does not end."""
    with fresh(server) as app:
        app.send("endless")
        yield app


def restart_after(app: App, moment: float, attempt: int) -> float:
    return app.wait_for(attempt, timeout=3 * LEASE)[-1]["time"] - moment


def crashed_runner(app: App) -> float:
    """With one process, so that the job must wait for its replacement."""
    app.project.worker("--processes", 1)
    os.kill(app.wait_for(1)[0]["pid"], signal.SIGKILL)
    return restart_after(app, time.time(), 2)


def same_id(app: App) -> float:
    first = app.project.worker("--id", "named")
    app.wait_for(1)
    first.kill()
    launched = time.time()
    app.project.worker("--id", "named")
    return restart_after(app, launched, 2)


def same_id_elsewhere(app: App) -> float:
    first = app.project.spawn(ELSEWHERE.format(1))
    app.wait_for(1)
    # Just after a heartbeat, which is the worst moment.
    wait_until(lambda: any(each.running for each, _ in read_presences(app.backend).values()))
    first.kill()
    launched = time.time()
    app.project.spawn(ELSEWHERE.format(2))
    return restart_after(app, launched, 2)


def dead_machine(app: App) -> float:
    """Killed just after a renewal, when the lease has longest to run."""
    first = app.project.worker()
    id = app.wait_for(1)[0]["id"]
    app.project.worker()
    deadline = app.job(id).at
    wait_until(lambda: app.job(id).at > deadline, LEASE)
    first.kill()
    return restart_after(app, time.time(), 2)


@contextmanager
def down(app: App, server: Server) -> Iterator[None]:
    if isinstance(server, SQLite):
        path = app.project.env["DATABASE_URL"].removeprefix("sqlite:///")
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as rival:
            rival.execute("BEGIN EXCLUSIVE")
            yield
    else:
        server.kill()
        yield
        server.start()


def outage(app: App, server: Server) -> Rows:
    app.send("endless")
    workers = {"running a job": app.project.worker("--processes", 1)}
    app.wait_for(1)
    workers["running a job, with `--id`"] = app.project.worker("--processes", 1, "--id", "named")
    app.wait_for(2)
    workers["idle"] = app.project.worker()
    wait_until(lambda: len(read_presences(app.backend)) == 3)
    time.sleep(3)  # for the last runner to load
    before = {what: (cpu_seconds(w), w.output.count("\n")) for what, w in workers.items()}
    with down(app, server):
        time.sleep(OUTAGE)
        for what, worker in workers.items():
            share = (cpu_seconds(worker) - before[what][0]) / OUTAGE
            yield f"Store down for {OUTAGE} s, {what}: share of a core", f"{share:.2%}"
        lines = max(w.output.count("\n") - before[what][1] for what, w in workers.items())
        yield "Log lines in that time, at most", str(lines)
