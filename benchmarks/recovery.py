"""How soon jobs restart after a crash, and what a worker costs while its store is down.

Run `python -m benchmarks.recovery [STORE ...]`. Every setting is at its default.
"""

import argparse
import os
import signal
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from queuekit.contracts.presence import read_presences
from tests.servers import Server, SQLite
from tests.support import App, Project, Store, stores, wait_until

RUNS, LEASE, OUTAGE = 3, 30, 60
ELSEWHERE = """
    import socket
    from queuekit.cli import main

    socket.gethostname = lambda: "machine-{}"
    main(["work", "--id", "named"])
"""


@contextmanager
def busy_app(server: Server, name: str) -> Iterator[App]:
    """A project whose queue holds one job that does not end."""
    env = Store.on(server, name).env
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder), env)) as project:
        app = App(project)
        with closing(app.backend):
            app.send("sleep", seconds=500)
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
def down(server: Server) -> Iterator[None]:
    if isinstance(server, SQLite):
        with closing(sqlite3.connect(server.path, timeout=30, isolation_level=None)) as rival:
            rival.execute("BEGIN EXCLUSIVE")
            yield
    else:
        server.kill()
        yield


def cpu_seconds(pid: int) -> float:
    supervisor = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (supervisor, *supervisor.children()))


def outage(app: App, server: Server) -> Iterator[tuple[str, str]]:
    app.send("sleep", seconds=500)
    workers = {"running a job": app.project.worker("--processes", 1)}
    app.wait_for(1)
    workers["the same with --id"] = app.project.worker("--processes", 1, "--id", "named")
    app.wait_for(2)
    workers["idle"] = app.project.worker()
    wait_until(lambda: len(read_presences(app.backend)) == 3)
    time.sleep(3)  # for the last runner to load
    before = {what: (cpu_seconds(w.pid), w.output.count("\n")) for what, w in workers.items()}
    with down(server):
        time.sleep(OUTAGE)
        for what, worker in workers.items():
            cpu, lines = before[what]
            share = (cpu_seconds(worker.pid) - cpu) / OUTAGE
            lines = worker.output.count("\n") - lines
            yield f"store down for {OUTAGE} s, {what}", f"{share:.2%} of a core, {lines} log lines"


def measure(name: str) -> Iterator[tuple[str, str]]:
    with stores.new_server(name, durable=True) as server:
        for trial in (crashed_runner, same_id, same_id_elsewhere, dead_machine):
            times = []
            for _ in range(1 if trial is dead_machine else RUNS):
                with busy_app(server, name) as app:
                    times.append(trial(app))
            yield trial.__name__.replace("_", " "), f"{max(times):.2f} s (slowest of {len(times)})"
        with busy_app(server, name) as app:
            yield from outage(app, server)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recovery", description=__doc__)
    parser.add_argument("stores", nargs="*", metavar="STORE", help=", ".join(stores.DEFAULT))
    names = parser.parse_args().stores or stores.DEFAULT
    if unknown := set(names) - set(stores.DEFAULT):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(stores.DEFAULT)}")
    for key in [key for key in os.environ if key.startswith(("QUEUE_", "REDIS_", "DATABASE_"))]:
        del os.environ[key]
    for name in names:
        for what, figure in measure(name):
            print(f"{name:<9} {what:<40} {figure}  [load {os.getloadavg()[0]:.1f}]", flush=True)


if __name__ == "__main__":
    main()
