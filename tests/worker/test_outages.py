"""A store that is cut off, refuses, goes silent or loses its replies."""

import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing

import psutil
import pytest

from queuekit.liveness.heartbeats import read_presences
from tests.support import wait_until

networked = pytest.mark.stores("redis", "postgres", "mariadb")
IMPATIENT = {"REDIS_TIMEOUT": "1", "DATABASE_TIMEOUT": "1"}


@pytest.fixture
def proxy(store):
    with store.proxy() as proxy:
        yield proxy


def until(moment):
    wait_until(lambda: time.time() >= moment)


@networked
def test_work_resumes_after_cuts_during_start_up_and_under_load(app, proxy):
    ids = app.send_many("sleep", [{"seconds": 0.01}] * 300, max_attempts=1)
    worker = app.worker("--concurrency", 2, lease=3600, env=proxy.env)
    for connections in (1, 2):
        wait_until(lambda least=connections: proxy.connections >= least)
        proxy.cut()
    for ends in (1, 50, 100, 150, 200):
        app.wait_for(ends, event="end")
        proxy.cut()
    app.wait_until_empty()
    assert Counter(record["id"] for record in app.records(event="end")) == Counter(ids)
    assert worker.stop() == 0


@networked
def test_outcomes_are_held_through_an_outage_and_a_shutdown(app, proxy):
    app.send("gated")
    overdue = app.send("gated", {"timeout": 2, "max_attempts": 1}, gate="never")
    worker = app.worker("--processes", 2, "--grace", 600, lease=3600, env=proxy.env)
    app.wait_for(2)
    proxy.refuse()
    app.open()
    worker.wait_for_output("Timed out")
    worker.signal(signal.SIGTERM)
    wait_until(lambda: not worker.runners())
    assert worker.running
    proxy.heal()
    assert worker.wait() == 0
    assert (app.counts(), app.job(overdue).state) == ((0, 0, 0, 1), "failed")
    assert len(app.records(event="start")) == 2
    assert worker.output.count("keeps trying") == 1


@networked
@pytest.mark.parametrize("fault", ["refuse", "swallow"])
def test_an_outage_under_half_a_lease_repeats_nothing(app, proxy, fault):
    lease, id = 8, app.send("gated")
    app.worker(lease=lease, env=proxy.env)
    app.wait_for(1)
    first = app.job(id).at
    wait_until(lambda: app.job(id).at > first)
    deadline = app.job(id).at
    until(deadline - lease * 0.7)  # the worst moment: just before the next renewal
    getattr(proxy, fault)()
    until(deadline - lease * 0.23)
    proxy.heal(close=False)
    rival = iter(range(10**6))

    def renewed():
        assert not app.backend.reserve("default", 1, f"rival{next(rival)}", 60).jobs
        return app.job(id).at > deadline

    wait_until(renewed)
    proxy.heal()
    app.open()
    app.wait_until_empty()
    assert [record["event"] for record in app.records()] == ["start", "end"]


@pytest.mark.stores("sqlite")
def test_a_locked_file_is_an_outage_like_any_other(app, store):

    app.send("gated")
    worker = app.worker(env=IMPATIENT)
    app.wait_for(1)
    with closing(sqlite3.connect(store.server.path, timeout=30, isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        app.open()
        worker.wait_for_output("stays locked")
    app.wait_until_empty()
    assert [record["event"] for record in app.records()] == ["start", "end"]


@networked
def test_a_lost_reply_to_reserve_strands_nothing(app, proxy):
    app.backend.pause("default", None)
    id = app.send("quick")
    app.worker(lease=3600, env=proxy.env | IMPATIENT)
    (prefix,) = wait_until(lambda: read_presences(app.backend))
    first_token = f"{prefix}{0:010x}".encode()
    # MySQL leases in a transaction, and a lost reply before its commit changes nothing.
    proxy.drop_replies(b"COMMIT" if app.backend.address.startswith("m") else first_token)
    app.backend.pause("default", 0)
    wait_until(lambda: proxy.dropped_replies)
    proxy.heal()
    assert [(record["id"], record["attempt"]) for record in app.wait_for(1)] == [(id, 1)]
    app.wait_until_empty()


@networked
def test_a_silent_store_does_not_hold_up_the_exit(app, proxy):
    id = app.send("gated")
    patient = {"REDIS_TIMEOUT": "600", "DATABASE_TIMEOUT": "600"}
    worker = app.worker("--grace", 0, env=proxy.env | patient)
    app.wait_for(1)
    proxy.swallow()
    assert worker.stop() == 0
    assert "The store was not told of 1 jobs" in worker.output
    assert app.job(id).state == "running"


@networked
def test_failures_crashes_and_cuts_leave_no_descriptor_and_no_key(app, proxy, store):

    worker = app.worker("--processes", 2, env=proxy.env | {"QUEUE_MAX_CRASHES": "1"})
    supervisor = psutil.Process(worker.pid)

    def descriptors_after_round(failed):
        app.send_many("flaky", [{"failures": 1}] * 500)
        app.wait_for_counts(0, 0, 0, failed - 1)
        proxy.cut()
        app.send("segfault")
        app.wait_for_counts(0, 0, 0, failed)
        wait_until(lambda: len(worker.runners()) == 2)
        return supervisor.num_fds() - len(supervisor.net_connections("tcp"))

    baseline, memory = descriptors_after_round(1), supervisor.memory_info().rss
    for failed in range(2, 7):
        descriptors_after_round(failed)
    wait_until(lambda: supervisor.num_fds() - len(supervisor.net_connections("tcp")) <= baseline)
    assert len(supervisor.net_connections("tcp")) <= 9
    assert supervisor.memory_info().rss < memory + (10 << 20)
    assert worker.stop() == 0
    app.cli("prune", "--hours", 0, "--force")
    assert not (app.backend.counts() or read_presences(app.backend))
    if store.kind == "redis":
        left = store.server.execute("KEYS", f"*{store.prefix}*")
        history = {"history", "history_summaries", "history_data", "upkeep"}
        lasting = {"meta", "queues", "ends", "application", "command", *history}
        assert {key.rpartition(":")[2] for key in left} <= lasting
