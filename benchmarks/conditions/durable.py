"""Durable steps beside DBOS and Absurd, and what a million waiting jobs cost the others."""

import statistics
import subprocess
import time

from benchmarks import environments
from benchmarks.conditions.bench import (
    RUNS,
    Rows,
    drain,
    fresh,
    load,
    median_rate,
    reload_and_drain,
)
from benchmarks.conditions.schedules import idle_share
from benchmarks.contenders import DURABLE_PEERS, Contender
from benchmarks.stores import Server, empty_store, new_server
from queuekit.contracts import BATCH_JOBS, Envelope, Reserved, Settlement, Signal, Wait, retry
from queuekit.contracts.retry import Awaited
from queuekit.ids import new_ids
from queuekit.lifecycle.durable import events, saved
from queuekit.lifecycle.durable.saved import WAKES, Saved
from tests.servers import Postgres
from tests.support import App

STEPS, PEER_WORKFLOWS = 10, 400
WAYS = {
    "absurd": [("threads", 1), ("threads", 2), ("threads", 4), ("threads", 16), ("async", 100)],
    "dbos": [("called", 1), ("called", 4), ("called", 16), ("queued", 100)],
}
WAITING, DRAINED = 1_000_000, 200_000


def steps(server: Server) -> Rows:
    own = {
        (kind, at_once): own_rate(server, name, at_once)
        for kind, name in (("async", "async_steps"), ("sync", "steps"))
        for at_once in (100, 1)
    }
    for (kind, at_once), rate in own.items():
        yield f"queuekit, {kind}, {at_once} at once: steps/s", f"{round(rate, -1):,.0f}"
    if not isinstance(server, Postgres):
        return
    best, best_alone = 0.0, 0.0
    for peer in DURABLE_PEERS:
        environments.install(peer)
        rates = {way: peer_rate(server, peer, *way) for way in WAYS[peer.name]}
        title = f"{peer.title} {environments.version(peer)}"
        (way, at_once), rate = max(rates.items(), key=lambda each: each[1])
        alone = next(rate for (_, at_once), rate in rates.items() if at_once == 1)
        yield f"{title}, at its best ({at_once} at once, {way})", f"{round(rate, -1):,.0f}"
        yield f"{title}, 1 at once", f"{round(alone, -1):,.0f}"
        best, best_alone = max(best, rate), max(best_alone, alone)
    for (kind, at_once), rate in own.items():
        ratio = rate / (best if at_once > 1 else best_alone)
        yield f"queuekit, {kind}, {at_once} at once: times the better peer", f"{ratio:.1f}"


def own_rate(server: Server, name: str, at_once: int) -> float:
    with fresh(server) as app:
        count = PEER_WORKFLOWS if at_once == 1 else 10 * PEER_WORKFLOWS
        runs = reload_and_drain(app, count, "--concurrency", at_once, name=name, count=STEPS)
    return STEPS * median_rate(runs)


def peer_rate(server: Server, peer: Contender, way: str, at_once: int) -> float:
    script = environments.ROOT / "benchmarks/adapters/durable_peers.py"
    arguments = map(str, (peer.name, way, at_once, PEER_WORKFLOWS, STEPS))
    with empty_store(server) as env:
        command = [environments.python(peer), "-P", script, *arguments]
        return float(subprocess.check_output(command, env=env, text=True).split()[-1])


def waiting(server: Server) -> Rows:
    """The two stores are drained in turn, so that a drift of the machine affects both alike."""
    second = new_server(server.kind.replace("mysql", "mariadb"))
    with fresh(server) as empty, second as other, fresh(other) as full:
        add_waiting_jobs(full)
        rates: dict[App, list[float]] = {empty: [], full: []}
        for app in (empty, full, full, empty, empty, full)[: 2 * RUNS]:
            load(app, DRAINED)
            rates[app].append(drain(app, DRAINED).rate)
        without, beside = map(statistics.median, rates.values())
        yield "Plain drain: jobs/s", f"{round(without, -2):,.0f}"
        yield f"Beside {WAITING:,} waiting jobs: share of that", f"{beside / without:.0%}"
        for title, app in ("Idle worker: share of a core", empty), ("Beside those jobs", full):
            worker = app.worker("--quiet")
            yield title, idle_share(worker)
            worker.stop()


def add_waiting_jobs(app: App) -> None:
    """Store what so many handlers would, each of which waits three days for an event."""
    for _ in range(WAITING // BATCH_JOBS):
        ids, seconds = new_ids(BATCH_JOBS), 3 * 86400
        deadline, wait = time.time() + seconds, Wait(WAKES, seconds)
        jobs, signals = [], []
        for id in ids:
            job = Reserved(id, "default", "", "jobs.empty", b"{}")
            attempts = retry.after_wait(job, wait, (Awaited("event", id, deadline),)).attempts
            jobs.append(
                Envelope(id, job.queue, job.name, job.payload, attempts=attempts, wait=wait)
            )
            what = Saved("wait", id, deadline=deadline)
            signals.append(
                Signal(job.queue, id, saved.signal_name("wait", id), saved.encode(what), 0)
            )
        app.backend.settle(Settlement("default", jobs=jobs, signals=signals))
        events.listen(
            app.backend, [events.Listener("default", id, id, seconds=seconds) for id in ids]
        )
