"""`cancel`, wherever the job is."""

import signal
import tracemalloc

import pytest

import queuekit
from queuekit import JobFailed, batch, chain
from tests.support import wait_until
from tests.workflows.conftest import callbacks, names, wait_for_baseline

pytestmark = pytest.mark.stores("redis")


@pytest.mark.stores("default")
def test_a_waiting_job_never_starts_and_a_running_one_is_told(app, flows):
    waiting = [flows.waits.dispatch("ready"), flows.waits.options(delay=600).dispatch("delayed")]
    assert [handle.status() for handle in waiting] == ["ready", "delayed"]
    assert all(handle.cancel() for handle in waiting)
    running = [flows.waits.dispatch("sync"), flows.awaits.dispatch("async")]
    steps = chain(flows.waits.bind("step"), flows.mark.bind("later")).dispatch()
    members = [flows.waits.bind("member"), batch([flows.waits.bind("inner")])]
    members += [flows.mark.options(delay=600).bind("late member")]
    whole = batch(members, **callbacks(flows)).dispatch()
    app.worker("--concurrency", 5)
    wait_until(lambda: len(names(app)) == 5, 60)
    assert all(handle.cancel() for handle in [*running, steps, whole])
    for handle in [*waiting, *running]:
        with pytest.raises(JobFailed, match="was cancelled"):
            handle.result(60)
        assert (handle.status(), handle.cancel()) == ("cancelled", False)
    app.wait_for(1, name="finally")
    app.wait_until_empty()
    assert (steps.status(), whole.status(), whole.progress()) == (*["cancelled"] * 2, (3, 0, 0, 3))
    assert sorted(names(app)) == ["async", "finally", "inner", "member", "step", "sync"]
    assert len(app.records(cancelled=True)) == 4
    wait_for_baseline(app.backend)


def test_a_prefetched_job_never_starts(app, flows):
    """The supervisor is frozen while it holds them, so that it cannot hand them back first."""
    worker = app.worker()
    for round in range(20):
        calls = [flows.mark.bind("quick")] * 200
        calls += [flows.waits.bind(f"slow {round}", f"gate{round}"), flows.waits.bind("behind")]
        *_, behind = queuekit.dispatch_many(calls)
        app.wait_for(1, name=f"slow {round}")
        worker.signal(signal.SIGSTOP)
        prefetched = behind.status() == "running"
        assert behind.cancel()
        worker.signal(signal.SIGCONT)
        wait_until(lambda: behind.status() == "cancelled")  # noqa: B023
        app.open(f"gate{round}")
        if prefetched:
            break
    wait_for_baseline(app.backend)
    assert prefetched
    assert "behind" not in names(app)


def test_a_cancelled_job_whose_worker_dies_does_not_run_again(app, flows):
    handle = flows.waits.dispatch("deaf", heeds=False)
    worker = app.worker("--id", "one")
    app.wait_for(1, name="deaf")
    assert handle.cancel()
    worker.kill()
    app.drain("--id", "one")
    assert (handle.status(), names(app)) == ("cancelled", ["deaf"])
    wait_for_baseline(app.backend)


@pytest.mark.stores("default")
def test_a_cancelled_job_gives_up_its_key_and_terminate_stops_it(app, flows):
    first = flows.exclusive.dispatch("gate")
    app.worker("--concurrency", 2)
    app.wait_for(1, id=first.id)
    assert flows.exclusive.dispatch("gate").duplicate
    assert first.cancel()
    second = flows.exclusive.dispatch("gate")
    assert (second.duplicate, second.status(), first.status()) == (False, "waiting", "running")
    assert first.cancel(terminate=True)
    app.wait_for(1, id=second.id)
    app.open()
    wait_for_baseline(app.backend)
    assert [record["id"] for record in app.records(ended="exclusive")] == [second.id]


def test_a_job_that_ends_before_its_worker_hears_of_the_cancel_starts_no_other(app, flows):
    steps = chain(flows.waits.bind("step", heeds=False), flows.invoice.bind()).dispatch()
    worker = app.worker()
    app.wait_for(1, name="step")
    worker.signal(signal.SIGSTOP)
    app.open()
    app.wait_for(1, ended="step")
    assert steps.cancel()
    worker.signal(signal.SIGCONT)
    wait_for_baseline(app.backend)
    assert [step.status() for step in steps.steps] == ["cancelled"] * 2


@pytest.mark.stores("default")
def test_cancelling_a_batch_reads_no_large_payload(app, flows):
    handle = batch([flows.mark.bind("x" * 500_000)] * 20).dispatch()
    assert app.counts()[0] == 20
    tracemalloc.start()
    assert handle.cancel()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000
    assert (handle.status(), app.counts()) == ("cancelled", (0, 0, 0, 0))
