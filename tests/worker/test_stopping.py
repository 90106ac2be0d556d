"""Signals, limits and restarts."""

import os
import signal

import pytest

from tests.support import wait_until

one_store = pytest.mark.stores("redis")


@one_store
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_every_process_lets_running_jobs_finish(app, number):
    app.send("gated")
    waiting = app.send("quick")
    worker = app.worker()
    runner = app.wait_for(1)[0]["pid"]
    worker.signal(number, group=True)
    os.kill(runner, number)  # as systemd does
    worker.wait_for_output("Stopping")
    app.open()
    assert worker.wait() == 0
    assert [record["event"] for record in app.records()] == ["start", "end"]
    assert (app.counts(), app.job(waiting).attempts) == ((1, 0, 0, 0), None)
    assert not app.backend.read_records("worker")


def test_when_the_grace_ends_outcomes_are_flushed_and_the_rest_released(app):
    app.send("gated", gate="soon")
    ids = [app.send(name, {"max_attempts": 1}) for name in ("gated", "gated_async")]
    worker = app.worker("--concurrency", 3, "--grace", 2)
    app.wait_for(3)
    worker.signal(signal.SIGTERM)
    app.open("soon")
    assert worker.wait() == 0
    assert app.counts() == (2, 0, 0, 0)
    assert [app.job(id).attempts for id in ids] == [None, None]


@one_store
def test_a_second_signal_hurries(app):
    id = app.send("hold_gil", seconds=600)
    worker = app.worker("--grace", 600)
    app.wait_for(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    worker.signal(signal.SIGINT)
    assert worker.wait() == 0
    assert (app.job(id).state, app.job(id).attempts) == ("ready", None)


@one_store
def test_a_signal_while_the_application_loads(app):
    app.project.write("slow.py", "import ledger, time\nledger.record()\ntime.sleep(600)")
    worker = app.worker("--import", "slow")
    app.wait_for(1)
    assert worker.stop() == 0


def test_signals_at_any_step_leave_each_job_done_once_or_ready(app):
    ids = app.send_many("quick", [{}] * 20_000)
    for ran in (1, 500, 3000):
        before = len(app.records())
        worker = app.worker("--concurrency", 2)
        app.wait_for(min(before + ran, len(ids)))
        assert worker.stop() == 0
        done = [record["id"] for record in app.records()]
        assert len(done) == len(set(done))
        assert app.counts() == (len(ids) - len(done), 0, 0, 0)
    assert len(app.records(attempt=1)) == len(app.records())


@one_store
def test_max_jobs_is_exact(app):
    app.send_many("quick", [{}] * 1000)
    assert app.worker("--processes", 2, "--max-jobs", 321).wait() == 0
    assert (len(app.records()), app.counts()) == (321, (679, 0, 0, 0))


@one_store
def test_max_time_lets_a_running_job_outlast_the_grace(app):
    app.send("sleep", seconds=5)
    app.send("quick")
    assert app.worker("--max-time", 4, "--grace", 0).wait() == 0
    assert [record["event"] for record in app.records()] == ["start", "end"]
    assert app.counts() == (1, 0, 0, 0)


@one_store
def test_a_runner_past_its_memory_finishes_its_jobs_and_is_replaced(app):
    app.send("gated")
    app.send("grow", megabytes=150)
    worker = app.worker("--concurrency", 2, "--memory", "120MB")
    worker.wait_for_output("Replacing runner")
    app.send("quick")
    assert app.wait_for(1, job="quick")[0]["pid"] != app.records(job="grow")[0]["pid"]
    app.open()
    assert app.wait_for(1, job="gated", event="end")[0]["attempt"] == 1
    wait_until(lambda: len(worker.runners()) == 1)


def test_restart_loads_the_current_code_while_running_jobs_finish(app):
    source = "import ledger, queuekit\n@queuekit.job(name='jobs.version')\ndef version(): {}"
    app.project.write("more.py", source.format("ledger.record(version=1)"))
    app.send("gated")
    worker = app.worker("--grace", 0)
    app.wait_for(1)
    app.project.write("more.py", source.format("1 +"))
    app.cli("restart")
    worker.wait_for_output("SyntaxError")
    app.send("version")
    app.project.write("more.py", source.format("ledger.record(version=2)"))
    app.wait_for(1, version=2)
    app.open()
    assert app.wait_for(1, event="end")[0]["attempt"] == 1
    assert worker.stop() == 0


@pytest.mark.stores("sqlite")
def test_a_heartbeat_that_is_due_as_the_worker_stops_leaves_no_record(app):
    worker = app.project.spawn(
        """
        from queuekit.cli import main
        from queuekit.worker.supervisor.background.heartbeat import Heartbeat

        unregister = Heartbeat.unregister

        async def unregister_and_beat(self):
            await unregister(self)
            await self.register()

        Heartbeat.unregister = unregister_and_beat
        main(["work", "--processes", "1", "--stop-when-empty"])
        """
    )
    assert worker.wait() == 0
    assert not app.backend.read_records("worker")
