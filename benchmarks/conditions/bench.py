"""An empty queue, and a worker's rate on it."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.stores import Server, analyze, empty_store
from tests.servers.process import ProcessServer
from tests.support import App, Process, Project

Rows = Iterator[tuple[str, str]]
"""What a case yields: titles and figures."""
RUNS = 3


class Drained(NamedTuple):
    rate: float
    peak_megabytes: float
    """Of the supervisor and its runners."""


@contextmanager
def fresh(server: Server) -> Iterator[App]:
    with (
        empty_store(server) as env,
        tempfile.TemporaryDirectory() as folder,
        closing(Project(Path(folder), env)) as project,
    ):
        app = App(project)
        project.write("jobs.py", Path(__file__).with_name("jobs.py").read_text())
        with closing(app.backend):
            yield app


def load(
    app: App, jobs: int, name: str = "empty", options: dict | None = None, **arguments
) -> None:
    for start in range(0, jobs, 50_000):
        app.send_many(name, [arguments] * min(jobs - start, 50_000), **options or {})


def drain(app: App, jobs: int, *flags: object, env: dict[str, str] | None = None) -> Drained:
    """From the first start to the last, once exactly so many have run and been settled."""
    before = len(app.records())
    analyze(app.project.env["BENCH_URL"])
    worker, peak = app.worker("--quiet", "--max-jobs", jobs, *flags, env=env), 0.0
    while worker.running:
        peak = max(peak, megabytes(worker))
        time.sleep(0.1)
    reports = app.records()[before:]
    if worker.wait() or sum(each["jobs"] for each in reports) != jobs or app.counts()[2]:
        raise SystemExit(f"Not all {jobs} jobs ran and were settled:\n{worker.output[-2000:]}")
    return Drained(rate_of(reports), peak)


def rate_of(reports: list[dict]) -> float:
    """Jobs a second, by what the runners have reported as they stopped."""
    span = max(each["last"] for each in reports) - min(each["first"] for each in reports)
    return (sum(each["jobs"] for each in reports) - 1) / span


def reload_and_drain(
    app: App, jobs: int, *flags: object, name: str = "empty", **arguments: object
) -> list[Drained]:
    """`RUNS` times over."""
    runs = []
    for _ in range(RUNS):
        load(app, jobs, name, **arguments)
        runs.append(drain(app, jobs, *flags))
    return runs


def median_rate(runs: list[Drained]) -> float:
    return statistics.median(run.rate for run in runs)


def processes(worker: Process) -> list[psutil.Process]:
    supervisor = psutil.Process(worker.pid)
    return [supervisor, *supervisor.children()]


def cpu_seconds(worker: Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes(worker))


def server_cpu_seconds(server: ProcessServer) -> float:
    """With that of its child processes, also those that have ended."""
    parent, seconds = psutil.Process(server.pid), 0.0
    for each in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def megabytes(worker: Process) -> float:
    with suppress(psutil.Error):
        return sum(each.memory_info().rss for each in processes(worker)) / 1e6
    return 0
