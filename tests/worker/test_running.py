"""Jobs run once each, in order, and as many at a time as was asked."""

import json
from collections import Counter

import pytest

from tests.support import wait_until

one_store = pytest.mark.stores("redis")


@pytest.mark.stores("basic")
@pytest.mark.parametrize("workers", [1, 4, 8])
def test_8000_jobs_run_exactly_once(app, workers):
    started = [app.worker("--queue", "default") for _ in range(workers)]
    wait_until(lambda: len(app.backend.read_records("worker")) == workers, 120)
    ids = app.send_many("quick", ({"n": n} for n in range(8000)))
    app.wait_until_empty(120)
    for worker in started:
        worker.signal(15)
    assert [worker.wait() for worker in started] == [0] * workers
    assert Counter(record["id"] for record in app.records()) == Counter(ids)
    assert {record["attempt"] for record in app.records()} == {1}


def test_a_dispatch_from_code_wakes_a_worker_and_keeps_its_delay(app):
    app.worker()
    app.project.python(
        """
        import asyncio, jobs, ledger
        ledger.record(event="sent")
        jobs.quick.options(delay=1).dispatch(1)
        asyncio.run(jobs.quick_async.adispatch(2))
        """
    )
    ends = {record["n"]: record["time"] for record in app.wait_for(2, event="end")}
    assert ends[1] >= app.records(event="sent")[0]["time"] + 1
    app.wait_until_empty()


@one_store
def test_jobs_start_by_priority_then_in_order(app):
    app.send_many("quick", ({"n": n} for n in range(100, 600)))
    app.send_many("quick_async", ({"n": n} for n in range(600, 700)), priority=-1)
    app.send_many("quick", ({"n": n} for n in range(100)), priority=5)
    app.drain()
    assert [record["n"] for record in app.records()] == list(range(700))
    assert len({record["loop"] for record in app.records(job="quick_async")}) == 1


@one_store
def test_named_queues_are_served_in_strict_order_and_no_others(app):
    app.send_many("quick", [{"n": 2}] * 50, queue="low")
    app.send_many("quick", [{"n": 1}] * 50, queue="high")
    app.send("quick", {"queue": "other"}, n=3)
    app.drain("--queue", " high, low ")
    assert [record["n"] for record in app.records()] == [1] * 50 + [2] * 50
    assert app.counts("other") == (1, 0, 0, 0)


@one_store
def test_without_names_every_queue_has_its_turn(app):
    app.send_many("sleep", [{"seconds": 0.03, "n": 1}] * 20, queue="a")
    app.send_many("sleep", [{"seconds": 0.03, "n": 2}] * 20, queue="b")
    app.drain()
    order = [record["n"] for record in app.records(event="end")]
    assert len(order) == 40
    assert order[:10].count(1) == 5
    assert all(record["main"] for record in app.records(event="start"))


@one_store
def test_concurrency_counts_sync_and_async_jobs_together(app):
    for _ in range(5):
        app.send("gated")
        app.send("gated_async")
    app.worker("--processes", 2, "--concurrency", 3)
    starts = app.wait_for(6, event="start")
    app.wait_for_counts(4, 0, 6, 0)
    assert sorted(Counter(record["pid"] for record in starts).values()) == [3, 3]
    assert len(app.records()) == 6
    app.open()
    app.wait_for(10, event="end")


def test_jobs_prefetched_behind_a_slow_one_go_back_unspent(app):
    app.send_many("quick", [{}] * 500)
    app.send("gated")
    app.send_many("quick", [{}] * 500)
    app.worker()
    app.wait_for(1, job="gated")
    app.wait_for_counts(500, 0, 1, 0)
    assert not any(job.attempts for job in app.backend.browse("default", "ready", 0, 1000))
    app.open()
    app.wait_until_empty()
    assert len(app.records(job="quick")) == len(app.records(job="quick", attempt=1)) == 1000


def test_a_queue_of_large_jobs_is_asked_for_few_at_a_time(app):
    app.send_many("ignoring", [{"text": ""}] * 2000 + [{"text": "x" * 300_000}] * 40)
    worker = app.project.spawn("""
        import ledger
        from queuekit.cli import main
        from queuekit.settings.connections import configuration

        store = type(configuration().connection().backend)
        reserve = store.reserve

        def noted(self, queue, limit, *rest):
            got = reserve(self, queue, limit, *rest)
            ledger.record(limit=limit, size=sum(len(job.payload) for job in got.jobs))
            return got

        store.reserve = noted
        main(["work", "--processes", "1", "--stop-when-empty"])
    """)
    assert worker.wait() == 0
    limits = [each["limit"] for each in app.records() if each["size"] > 1 << 20]
    assert limits[2:] and max(limits[2:]) <= 8


def test_a_paused_queue_waits_until_it_is_resumed(app):
    app.backend.pause("default", None)
    held = app.send("quick", n=1)
    app.send("quick", {"queue": "other"}, n=2)
    app.worker()
    app.wait_for(1, n=2)
    assert app.job(held).state == "ready"
    app.backend.pause("default", 0)
    app.wait_for(1, n=1)


@one_store
def test_middleware_listeners_and_process_hooks_run_in_the_runner(app):
    app.project.write(
        "hooks.py",
        """
        import ledger, queuekit

        @queuekit.middleware
        def around(job):
            ledger.record(hook="before", name=job.name)
            yield
            ledger.record(hook="after", name=job.name)

        def listen(event):
            ledger.record(hook=event.name, name=event.job.name, error=event.error)
            raise queuekit.Fail("a listener changes nothing")

        for name in ("succeeded", "retrying", "failed"):
            queuekit.on(name)(listen)

        @queuekit.on("process_start")
        async def start():
            ledger.record(hook="process_start")

        @queuekit.on("process_stop")
        def stop():
            ledger.record(hook="process_stop")
        """,
    )
    app.send("quick_async")
    app.send("flaky", failures=1)
    app.send("gated", {"timeout": 0.2, "max_attempts": 1})
    worker = app.worker()
    assert app.wait_for(1, hook="failed")[0]["error"] == "Timed out after 0.2 s"
    app.wait_for(2, hook="succeeded")
    assert worker.stop() == 0

    def hooks(name):
        return [record["hook"] for record in app.records(name=f"jobs.{name}")]

    assert hooks("quick_async") == ["before", "after", "succeeded"]
    assert hooks("flaky") == ["before", "retrying", "before", "after", "succeeded"]
    assert len(app.records(hook="process_start")) == 2
    assert len(app.records(hook="process_stop")) == 1
    assert app.counts() == (0, 0, 0, 1)


@one_store
def test_each_job_has_a_context_of_its_own_and_may_fork(app):
    app.project.write(
        "more.py",
        """
        import contextvars, multiprocessing, os, sys, time, ledger
        from queuekit import job

        tenant = contextvars.ContextVar("tenant", default="nobody")

        @job(name="jobs.leak")
        def leak():
            ledger.record(tenant=tenant.get())
            tenant.set("somebody")

        @job(name="jobs.aleak")
        async def aleak():
            leak()

        @job(name="jobs.fork")
        def fork():
            if not (pid := os.fork()):
                sys.exit()
            os.waitpid(pid, 0)
            child = multiprocessing.get_context("fork").Process(target=sleep)
            child.start()
            while not os.path.exists("asleep"):
                time.sleep(0.01)
            child.terminate()
            child.join()
            ledger.record(code=child.exitcode)

        def sleep():
            open("asleep", "w").close()
            time.sleep(600)
        """,
    )
    for name in ("leak", "leak", "aleak", "aleak", "fork"):
        app.send(name)
    app.drain()
    assert len(app.records(tenant="nobody")) == 4
    assert len(app.records(code=-15)) == 1
    assert app.counts() == (0, 0, 0, 0)


@one_store
def test_the_log_names_each_job_and_sums_up_a_flood(app):
    id = app.send("broken", {"max_attempts": 1}, message="bad \x1b[2J\nforged line")
    app.send_many("quick", [{}] * 5000)
    output = app.drain().output
    assert app.backend.address in output
    assert "jobs.quick (default)" in output
    assert f"failed   jobs.broken  {id}  attempt 1: ValueError: bad \\x1b[2J forged line" in output
    assert "\x1b" not in output
    assert "\nforged" not in output
    assert "Stopped after 5,001 jobs" in output
    assert "more jobs: " in output


@one_store
def test_the_json_log_accounts_for_every_job(app):
    app.send("broken", {"max_attempts": 1})
    app.send_many("quick", [{}] * 1000)
    lines = [json.loads(line) for line in app.drain("--log-format", "JSON").output.splitlines()]
    done = [line for line in lines if line.get("event") == "done"]
    assert sum(line["jobs"]["jobs.quick"] if "jobs" in line else 1 for line in done) == 1000
    (failure,) = [line for line in lines if line["level"] == "error"]
    assert (failure["job"], failure["error"]) == ("jobs.broken", "ValueError: no")
    assert "raise ValueError(message)" in failure["traceback"]


@pytest.mark.stores("sqlite")
def test_a_quiet_worker_says_nothing_of_success(app):
    app.send("quick")
    assert app.drain("--quiet").output == ""
    assert len(app.records()) == 1
