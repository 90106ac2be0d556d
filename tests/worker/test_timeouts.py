"""A timeout really stops the code, and costs other jobs nothing."""

import psutil
import pytest

from queuekit.contracts.retry import read_notes
from tests.servers.process import is_alive
from tests.support import wait_until

one_store = pytest.mark.stores("redis")
BRIEF = {"timeout": 1, "max_attempts": 1}


def test_a_sleep_a_silent_socket_and_c_code_are_stopped(app):
    ids = [
        app.send("sleep", BRIEF, seconds=600),
        app.send("silent_socket", BRIEF),
        app.send("hold_gil", BRIEF, seconds=600),
    ]
    app.send_many("gated", [{}] * 3)
    app.worker("--processes", 3)
    app.wait_for(3, job="gated")  # every slot is back
    for id in ids:
        failed, (start,) = app.wait_until_in("failed", id), app.records(id=id)
        assert (failed.attempts.error, failed.attempts.crashes) == ("Timed out after 1 s", 0)
        assert 0.9 < failed.at - start["time"] < 3


@one_store
def test_what_a_handler_started_is_stopped_with_it(app):
    app.send("spawn_child", {"max_attempts": 1})
    app.worker("--timeout", 2)
    child = psutil.Process(app.wait_for(1)[0]["child"])
    wait_until(lambda: not is_alive(child))


@one_store
def test_an_async_handler_is_cancelled_and_its_runner_lives_on(app):
    overdue, beside = app.send("gated_async", BRIEF, gate="never"), app.send("gated_async")
    app.worker("--concurrency", 2)
    assert app.wait_until_in("failed", overdue).attempts.error == "Timed out after 1 s"
    app.open()
    app.wait_for(1, event="end")
    assert [record["event"] for record in app.records(id=overdue)] == ["start", "cancelled"]
    assert [record["event"] for record in app.records(id=beside)] == ["start", "end"]


@one_store
def test_an_async_handler_that_will_not_be_cancelled_is_killed(app):
    ids = [app.send("gated_async", BRIEF, stubborn=True), app.send("block_loop", BRIEF)]
    app.drain("--processes", 2)
    assert [app.job(id).attempts.error for id in ids] == ["Timed out after 1 s"] * 2


@one_store
def test_a_job_beside_overdue_ones_pays_nothing_and_then_runs_alone(app):
    innocent = app.send("gated", {"max_attempts": 1})
    app.worker("--concurrency", 2)
    for starts in (1, 2):
        app.wait_for(starts, id=innocent)
        app.send("gated", {"timeout": 0.3, "max_attempts": 1}, gate="never")
    app.wait_for(3, id=innocent)
    attempts = app.job(innocent).attempts
    assert (attempts.count, read_notes(attempts).interruptions) == (0, 2)
    app.send("quick")
    app.cli("stats")  # ample time for it to start, if it could
    app.open()
    app.wait_for_counts(0, 0, 0, 2)
    assert [record["job"] for record in app.records(event="end", attempt=1)] == ["gated", "quick"]


def test_jobs_that_end_at_their_deadline_cost_no_capacity_and_no_other_job(app):
    edge = app.send_many("sleep", [{"seconds": 0.2}] * 1000, timeout=0.2, max_attempts=1)
    others = app.send_many("sleep", [{"seconds": 0.05}] * 200, max_attempts=1, queue="other")
    app.worker("--processes", 2, "--concurrency", 50)
    wait_until(lambda: not any(app.counts()[:3] + app.counts("other")), 120)
    assert {record["id"] for record in app.records(event="end", attempt=1)} >= set(others)
    failed = app.backend.browse("default", "failed", 0, 1000)
    assert {job.attempts.error for job in failed} <= {"Timed out after 0.2 s"}
    assert {job.id for job in failed} | {r["id"] for r in app.records(event="end")} >= set(edge)
    app.send_many("gated", [{}] * 100)
    app.wait_for(100, job="gated")
