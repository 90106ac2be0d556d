"""`unique` and `debounce`, with workers."""

import asyncio

import pytest

import queuekit
from queuekit.cli import main
from tests.support import Store, wait_until


def started(app, **matching):
    return [(each["key"], each["n"]) for each in app.records(event="start", **matching)]


def test_waiting_twins_run_once_and_a_debounced_job_takes_the_last_arguments(app, jobs):
    first, twin, other = queuekit.dispatch_many(map(jobs.unique.bind, "aab", range(3)))
    late = asyncio.run(jobs.unique.adispatch("a", 3))
    assert [h.duplicate for h in (first, twin, other, late)] == [False, True, False, True]
    assert first.id == twin.id == late.id != other.id

    waiting = jobs.debounced_async.dispatch("c", 1)
    due = app.job(waiting.id).at
    again = jobs.debounced_async.dispatch("c", 2)
    assert (again.id, again.duplicate) == (waiting.id, True)
    assert app.job(waiting.id).at > due
    assert app.counts() == (2, 1, 0, 0)

    jobs.debounced_async.options(delay=0).dispatch("c", 3)
    app.drain()
    assert started(app) == [("a", 0), ("b", 2), ("c", 3)]
    assert not app.backend.counts()


@pytest.mark.stores("default", "cluster")
def test_after_every_ending_the_key_and_the_slot_are_free(app, jobs):
    def take_key(**arguments):
        handle = jobs.held.dispatch(**arguments)
        assert handle.duplicate is False
        return handle

    def check_held_by(handle):
        twin = jobs.held.dispatch()
        assert (twin.id, twin.duplicate) == (handle.id, True)

    def run_until_gated(gate):
        handle = take_key(gate=gate)
        app.wait_for(1, id=handle.id)
        check_held_by(handle)
        return handle

    cancelled = take_key()
    check_held_by(cancelled)
    assert cancelled.cancel()
    check_held_by(take_key())
    with pytest.raises(SystemExit, match="0"):
        main(["clear", "--queue", "default", "--force"])

    worker = app.worker(lease=3)
    run_until_gated("success")
    app.open("success")
    app.wait_until_empty()

    assert run_until_gated("cancel").cancel()
    app.open("cancel")
    app.wait_until_empty()

    app.wait_until_in("failed", take_key(failures=99).id)

    killed = run_until_gated("kill")
    worker.kill()
    check_held_by(killed)
    app.open("kill")
    app.worker()
    app.wait_for(1, event="end", id=killed.id)
    app.wait_for_counts(0, 0, 0, 1)

    app.wait_for(1, event="end", id=take_key().id)
    assert not app.records(event="overlap")


def test_a_job_that_fails_or_is_reclaimed_beside_its_queued_twin_just_runs_again(app, jobs):
    worker = app.worker("--concurrency", 2, lease=3)
    failing = jobs.unique_async.dispatch("a", gate="fail", failures=1)
    lost = jobs.unique.dispatch("b", gate="kill")
    app.wait_for(2, event="start")
    app.backend.pause("default", None)
    twins = [jobs.unique_async.dispatch("a", 1), jobs.unique.dispatch("b", 1)]
    assert [twin.duplicate for twin in twins] == [False, False]

    app.open("fail")
    wait_until(lambda: app.job(failing.id).attempts)
    worker.kill()
    app.open("kill")
    assert jobs.unique_async.dispatch("a", 2).id == twins[0].id
    other = jobs.plain.dispatch("c")
    app.backend.pause("default", 0)
    worker = app.worker()
    app.wait_until_empty()

    ends = {each["id"]: each["attempt"] for each in app.records(event="end")}
    assert ends == {failing.id: 2, lost.id: 2, twins[0].id: 1, twins[1].id: 1, other.id: 1}
    assert "ERROR" not in worker.output


def test_jobs_without_their_code_get_their_key_before_they_run(app, jobs):
    holder = jobs.held.options(delay=3600).dispatch("taken")
    app.send("held", key="taken")
    app.send_many("unique", [{"key": "a", "n": n} for n in range(20)])
    app.send_many("unique_async", [{"key": "b", "n": n} for n in range(3)], queue="wrong")
    app.send_many("debounced", [{"key": "c", "n": n} for n in range(3)])
    app.drain("--queue", "wrong,default")

    assert started(app, queue="default") == started(app)
    assert {key for key, _ in started(app)} == {"a", "b"}
    # A twin that is reserved together with the holder finds the key freed, and gets one more run.
    assert len(started(app, key="a")) <= 2
    waiting = {job.id: job for job in app.backend.browse("default", "delayed", 0, 10)}
    assert waiting.pop(holder.id)
    (debounced,) = waiting.values()
    assert debounced.payload == b'{"key": "c", "n": 2}'
    assert jobs.debounced.dispatch("c").id == debounced.id


@pytest.mark.stores("sqlite")
def test_keys_are_taken_when_a_failover_connection_relays(store, shared_server, make_app, install):
    first = Store.on(shared_server("redis"), "redis")
    first = Store("redis", first.server, store.env | first.env)
    app = make_app(first.env)
    jobs = install(app)
    with first.proxy() as proxy:
        failover = {"QUEUE_CONNECTION": "failover", "QUEUE_FAILOVER": "redis,database"}
        queuekit.configure(**proxy.env | failover)
        assert [jobs.held.options(delay=3600).dispatch().duplicate for _ in "12"] == [False, True]
        proxy.refuse()
        parked = [jobs.held.dispatch(), jobs.unique.dispatch("b", 1), jobs.unique.dispatch("b", 2)]
        parked += [jobs.debounced.dispatch("c", n) for n in (1, 2)]
        assert [handle.duplicate for handle in parked] == [None] * 5
        app.drain(env=failover)
    assert started(app) == [("b", 1)]
    assert app.counts() == (0, 2, 0, 0)
    assert b'"n":2' in app.job(parked[3].id).payload


def test_a_retried_job_has_its_key_again_or_stays_failed(app, jobs):
    failed = jobs.held.dispatch(failures=99)
    app.drain()
    holder = jobs.held.options(delay=3600).dispatch()
    assert not failed.retry()
    assert "Another job holds its unique key" in app.cli("retry", failed.id, check=False).stderr
    assert "Left 1 job" in app.cli("retry", "--all").stderr
    assert holder.cancel() and failed.retry()
    duplicate = jobs.held.dispatch()
    assert (duplicate.id, duplicate.duplicate) == (failed.id, True)
