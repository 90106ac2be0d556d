"""Runners and whole workers that die."""

import os
import signal
import time
from itertools import pairwise

import psutil
import pytest

from queuekit.contracts import Attempts
from tests.servers.process import is_alive
from tests.support import wait_until

one_store = pytest.mark.stores("redis")


@pytest.mark.stores("basic")
def test_a_killed_workers_job_returns_when_its_lease_ends(app):
    id = app.send("gated")
    first = app.worker(lease=2)
    app.wait_for(1)
    second = app.worker(lease=2)
    wait_until(lambda: len(app.backend.read_records("worker")) == 2)
    first.kill()
    killed, held = time.time(), app.job(id)
    assert (held.state, held.attempts) == ("running", None)
    assert held.at <= killed + 2
    again = app.wait_for(2)[1]
    assert again["attempt"] == 2
    assert again["time"] >= held.at
    assert again["pid"] in second.runners()


def test_a_crashed_runner_is_replaced_and_its_job_needs_no_lease_to_end(app):
    id = app.send("gated", {"max_attempts": 1})
    worker = app.worker(lease=3600)
    os.kill(app.wait_for(1)[0]["pid"], signal.SIGKILL)
    assert app.wait_for(2)[1]["attempt"] == 2
    assert app.job(id).attempts.error == "Crashed: its runner was killed by SIGKILL"
    app.open()
    app.wait_until_empty()
    assert len(worker.runners()) == 1


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_segfault_is_failed_and_the_jobs_around_it_are_not(app, concurrency):
    before = app.send_many("quick", [{}] * 200, max_attempts=1)
    beside = app.send_many("sleep", [{"seconds": 0.3}] * 2, max_attempts=1)
    poison = app.send("segfault")
    after = app.send_many("quick", [{}] * 200, max_attempts=1)
    worker = app.drain("--concurrency", concurrency)
    assert app.counts() == (0, 0, 0, 1)
    assert len(app.records(id=poison)) == 3
    assert app.job(poison).attempts.error == "Crashed: its runner was killed by SIGSEGV"
    assert {record["id"] for record in app.records(event="end")} == {*before, *beside, *after}
    assert "in segfault" in worker.output


@one_store
def test_a_job_that_kills_whole_workers_is_failed_and_its_neighbour_is_not(app):
    neighbour = app.send("sleep", {"max_attempts": 1, "attempts": Attempts(2, 2)}, seconds=0.1)
    poison = app.send("kill_worker", {"attempts": Attempts(2, 2)})
    assert app.worker("--concurrency", 2, lease=1).wait() == -signal.SIGKILL
    app.worker("--concurrency", 2)
    assert "worker was lost" in app.wait_until_in("failed", poison).attempts.error
    app.wait_for_counts(0, 0, 0, 1)
    assert len(app.records(id=poison)) == 1
    assert app.records(id=neighbour, event="end")


@one_store
def test_a_long_job_is_not_blamed_for_those_that_kill_its_worker_from_another_runner(app):
    long = app.send("gated", {"max_attempts": 1})
    for count in range(1, 4):
        worker = app.worker("--processes", 2, lease=1)
        app.wait_for(count, id=long, event="start")
        killer = app.send("kill_worker")
        assert worker.wait() == -signal.SIGKILL
        wait_until(lambda id=killer: app.backend.remove("default", "ready", [id]))

    app.worker("--processes", 2)
    app.wait_for(4, id=long, event="start")
    other = app.send("quick")
    app.open()
    app.wait_until_empty()
    assert [each["id"] for each in app.records(event="end")] == [long, other]


@one_store
def test_a_job_that_kills_workers_with_several_runners_is_failed(app):
    poison = app.send("kill_worker", {"attempts": Attempts(2, 2)})
    for _ in range(2):
        assert app.worker("--processes", 2, lease=1).wait() == -signal.SIGKILL
    app.worker("--processes", 2)
    assert "worker was lost" in app.wait_until_in("failed", poison).attempts.error
    assert len(app.records(id=poison)) == 2


@one_store
def test_no_handler_outlives_its_supervisor(app):
    app.send("hold_gil", seconds=600)
    app.send("spawn_child")
    worker = app.worker("--processes", 2)
    pids = {record[key] for record in app.wait_for(2) for key in ("pid", "child") if key in record}
    processes = [psutil.Process(pid) for pid in pids]
    assert len(processes) == 3
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, processes)))


def test_a_producer_killed_mid_dispatch_leaves_only_runnable_jobs(app):
    producer = app.project.spawn(
        """
        import itertools, jobs, queuekit
        queuekit.dispatch_many(jobs.quick.bind(n) for n in range(100))
        for n in itertools.count(100, 10):
            queuekit.dispatch_many(jobs.quick.bind(n + each) for each in range(10))
        """
    )
    wait_until(lambda: app.counts()[0] > 100)
    producer.kill()
    app.drain()
    ran = sorted(record["n"] for record in app.records())
    assert ran == list(range(len(ran)))
    assert len(ran) > 100
    assert app.counts()[1:] == (0, 0, 0)


@one_store
def test_a_job_that_must_run_alone_takes_the_first_runner_that_is_free(app):
    app.send_many("gated", [{"gate": f"g{n}"} for n in range(3)])
    worker = app.worker("--processes", 2, "--concurrency", 2)
    starts = app.wait_for(3)
    busier = max(worker.runners(), key=[record["pid"] for record in starts].count)
    alone = app.send("quick", {"attempts": Attempts(2, 2)})
    app.wait_until_in("running", alone)
    for n, record in enumerate(sorted(starts, key=lambda each: each["id"])):
        if record["pid"] == busier:
            app.open(f"g{n}")
    assert app.wait_for(1, id=alone)[0]["pid"] == busier


@pytest.mark.stores("redis", "postgres")
@pytest.mark.parametrize("seconds", [[0.2], [0.05, 0.45, 0.1]])
def test_the_many_neighbours_of_a_crash_do_not_run_one_at_a_time(app, seconds):
    before = app.send_many("sleep", [{"seconds": 1}] * 20, max_attempts=1)
    poison = app.send("exit_later", seconds=seconds)
    after = app.send_many("sleep", [{"seconds": 1}] * 19, max_attempts=1)
    app.worker("--concurrency", 40)
    app.wait_for_counts(0, 0, 0, 1, timeout=150)
    assert app.job(poison).state == "failed"
    assert {record["id"] for record in app.records(event="end")} == {*before, *after}
    ends = [record["time"] for record in app.records(event="end")]
    assert sum(later - earlier > 0.9 for earlier, later in pairwise(ends)) <= 12
