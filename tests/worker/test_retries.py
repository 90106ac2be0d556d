"""What becomes of jobs that raise, and of those that cannot run."""

import time

import pytest

from queuekit.contracts import Attempts, Envelope
from queuekit.contracts.retry import read_notes

one_store = pytest.mark.stores("redis")


def test_failures_are_retried_up_to_the_limit_and_then_kept(app):
    recovers, hopeless = app.send("flaky", failures=2), app.send("flaky", failures=99)
    released, refused = app.send("releasing", times=4), app.send("giving_up")
    later = app.send("broken")
    app.drain(env={"QUEUE_RETRY_BASE_DELAY_SECONDS": "500"})

    def attempts(id):
        return [record["attempt"] for record in app.records(id=id, event="start")]

    assert (attempts(recovers), app.job(recovers)) == ([1, 2, 3], None)
    assert (attempts(released), app.job(released)) == ([1, 2, 3, 4, 5], None)
    assert (attempts(refused), app.job(refused).attempts.error) == ([1], "the card is stolen")
    failed = app.job(hopeless)
    assert (attempts(hopeless), failed.state) == ([1, 2, 3], "failed")
    assert failed.attempts.error == "ValueError: attempt 3 went wrong"
    assert "in flaky" in read_notes(failed.attempts).traceback
    assert "run_queue.py" not in read_notes(failed.attempts).traceback
    assert app.job(later).state == "delayed"
    assert 300 < app.job(later).at - time.time() < 601


@one_store
def test_a_dispatch_wins_over_the_job_the_job_over_flags_and_flags_over_settings(app):
    app.project.write(
        "more.py",
        """
        import jobs
        from queuekit import job

        @job(name="jobs.own", max_attempts=4, backoff=0)
        def own():
            jobs.flaky(99)
        """,
    )
    ids = [app.send("flaky", failures=99), app.send("own"), app.send("own", {"max_attempts": 5})]
    app.drain("--tries", 2, env={"QUEUE_MAX_ATTEMPTS": "9"})
    assert [app.job(id).attempts.count for id in ids] == [2, 4, 5]


@one_store
def test_odd_exceptions_fail_only_their_own_job(app):
    app.project.write(
        "more.py",
        """
        import asyncio, sys
        from queuekit import Release, job

        class Unprintable(Exception):
            def __str__(self):
                raise RuntimeError

        ERRORS = [SystemExit(0), KeyboardInterrupt(), asyncio.CancelledError(), Unprintable(),
                  ValueError("\\0\\udc80" * 9999), Release(delay="soon"), LookupError()]

        @job(name="jobs.odd", max_attempts=1)
        def odd(n: int):
            raise ERRORS[n]

        @job(name="jobs.aodd", max_attempts=1)
        async def aodd(n: int):
            odd(n)

        @job(name="jobs.fatal", fail_on=LookupError)
        def fatal():
            {}["key"]
        """,
    )
    for name in ("odd", "aodd"):
        app.send_many(name, [{"n": n} for n in range(7)])
    app.send("fatal")
    app.send("quick")
    app.drain()
    failed = app.backend.browse("default", "failed", 0, 100)
    assert [(job.attempts.count, job.attempts.crashes) for job in failed] == [(1, 0)] * 15
    assert len(app.records(job="quick")) == 1


def test_what_cannot_run_is_kept_and_holds_up_nothing(app):
    app.send_many("from_the_next_release", [{}] * 1200)
    newer = app.send("quick", added_later=True)
    app.backend.push([Envelope("corrupt", "default", "jobs.quick", b"\xff{not json")])
    old = Attempts(notes='{"deferrals":60,"deferred_since":1}')
    app.backend.push([Envelope("abandoned", "default", "jobs.gone", b"{}", attempts=old)])
    app.send_many("quick", [{}] * 10)
    worker = app.worker("--tries", 1)
    app.wait_for(10)
    corrupt = app.wait_until_in("failed", "corrupt")
    assert "no job named jobs.gone" in app.wait_until_in("failed", "abandoned").attempts.error
    assert worker.stop() == 0
    assert corrupt.payload == b"\xff{not json"
    assert corrupt.attempts.error.startswith("Corrupt payload")
    assert app.job(newer).attempts.count == 0
    assert "added_later" in app.job(newer).attempts.error
    ready, delayed, running, failed = app.counts()
    assert (ready + delayed, running, failed) == (1201, 0, 2)

    app.project.write(
        "more.py",
        """
        import jobs, queuekit

        @queuekit.job(name="jobs.from_the_next_release")
        def new():
            jobs.note("end")
        """,
    )
    app.worker("--import", "more")
    app.wait_for(1200, job="from_the_next_release", attempt=1)


def test_on_failure_is_dispatched_for_any_cause(app):
    app.project.write(
        "more.py",
        """
        import os, time, ledger
        from queuekit import job

        @job(queue="alerts")
        def alert(how: str, job_id: str, error: str, currency: str):
            ledger.record(how=how, failed=job_id, error=error, currency=currency)

        @job(name="jobs.charge", max_attempts=1, timeout=0.5, on_failure=alert)
        def charge(how: str, currency: str = "EUR"):
            {"raise": lambda: 1 / 0, "hang": lambda: time.sleep(99), "crash": os.abort}[how]()
        """,
    )
    ids = {how: app.send("charge", how=how) for how in ("raise", "hang", "crash")}
    app.drain(env={"QUEUE_MAX_CRASHES": "1"})
    assert {record["how"]: record["failed"] for record in app.records(currency="EUR")} == ids
    assert sorted(record["error"] for record in app.records()) == [
        "Crashed: its runner was killed by SIGABRT",
        "Timed out after 0.5 s",
        "ZeroDivisionError: division by zero",
    ]
    assert app.counts() == (0, 0, 0, 3)
