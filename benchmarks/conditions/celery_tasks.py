"""One Celery application, on Celery's own worker and on queuekit's."""

import statistics
from itertools import product
from pathlib import Path

import celery

from benchmarks.conditions.bench import RUNS, Rows, fresh, rate_of
from benchmarks.stores import Server, analyze
from tests.servers import Redis
from tests.support import wait_until

TASKS = 10_000
POOLS = "--pool solo", "--pool threads -c 4", "--pool prefork -c 2", "--pool prefork -c 4"
PREFETCHES = 4, 100, 1000
QUIET = "--loglevel WARNING --without-gossip --without-mingle --without-heartbeat"


def measure(server: Server) -> Rows:
    cases = {f"queuekit, `--processes {n}`": (f"--processes {n} --quiet", "early") for n in (1, 2)}
    if isinstance(server, Redis):
        settings = [
            (f"{pool} --prefetch-multiplier {prefetch}", acks)
            for pool, prefetch, acks in product(POOLS, PREFETCHES, ("early", "late"))
            if prefetch > 4 or acks == "early"
        ]
        best = max(settings, key=lambda each: _run(server, *each, TASKS // 4)[1])
        cases["Celery's worker at its best"] = best
    runs = [{name: _run(server, *each, TASKS) for name, each in cases.items()} for _ in range(RUNS)]
    medians = {
        name: [statistics.median(run[name][n] for run in runs) for n in (0, 1)] for name in cases
    }
    for name, (_, drain) in medians.items():
        yield f"Drain, {name}: tasks/s", f"{drain:,.0f}"
    own, _, *peers = medians.values()
    yield "`delay()` to queuekit: calls/s", f"{own[0]:,.0f}"
    for peer in peers:
        yield "`delay()` to Celery's Redis transport: calls/s", f"{peer[0]:,.0f}"
        yield "queuekit's lead: drain with one runner", f"{own[1] / peer[1]:.2f}"
        yield "queuekit's lead: `delay()`", f"{own[0] / peer[0]:.2f}"
        yield f"The best setting of Celery {celery.__version__}", f"`{best[0]}`, {best[1]} acks"


def _run(server: Server, flags: str, acks: str, tasks: int) -> tuple[float, float]:
    """Returns the rates of `delay()` and of the drain."""
    is_peer = "--pool" in flags
    with fresh(server) as app:
        project = app.project
        project.write("shop.py", Path(__file__).with_name("celery_app.py").read_text())
        url = project.env["BENCH_URL"]
        project.env |= {"BROKER": url if is_peer else "queuekit://", "ACKS": acks}
        sent = float(project.python(f"import shop; print(shop.send({tasks}))").stdout)
        analyze(url)
        if is_peer:
            assert isinstance(server, Redis)
            worker = project.start(*f"-m celery -A shop worker {flags} {QUIET}".split())
            with server.client() as client:
                wait_until(lambda: not client.exists("celery", "unacked"), 120)
            worker.stop()
        else:
            project.cli("work", "--celery", "shop", "--stop-when-empty", *flags.split())
        reports = app.records()
        if sum(each["jobs"] for each in reports) != tasks:
            raise SystemExit(f"Not all {tasks} tasks ran with {flags}.")
        return sent, rate_of(reports)
