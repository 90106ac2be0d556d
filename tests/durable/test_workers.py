"""Durable jobs on real workers."""

import json
import signal
from collections import Counter

import pytest
from sqlalchemy.orm import Session

import queuekit
from queuekit.admin.moving import jobs_in, move
from queuekit.settings.connections import configuration
from tests.backends.sql import engine_of
from tests.support import wait_until

everywhere = pytest.mark.stores("default", "cluster")


def ran(app, **matching):
    return [each["step"] for each in app.records(event="ran", **matching)]


def waits(*handles):
    wait_until(lambda: all(each.status() == "waiting" for each in handles), 60)


@everywhere
@pytest.mark.parametrize("name", ["waiter", "in_line"])
def test_an_event_before_during_or_after_the_start_of_a_wait_arrives(app, jobs, name):
    job = getattr(jobs, name)
    app.worker("--concurrency", 4)

    def value(handle):
        result = handle.result(60)
        return result[0] if name == "in_line" else result

    queuekit.emit("before", 1)
    assert value(job.dispatch("before")) == 1

    during = job.dispatch("during", gate="unwind")
    app.wait_for(1, id=during.id, step="unwinding")
    queuekit.emit("during", 2)
    wait_until(lambda: during.info().steps[-1].state == "done")
    for attempt in range(1, 4):
        app.open(f"unwind.{attempt}")
    assert value(during) == 2

    after = job.dispatch("after")
    waits(after)
    queuekit.emit("after", 3)
    assert value(after) == 3
    assert ran(app).count("prepare") == 3


@everywhere
def test_every_waiting_job_gets_the_first_value(app, jobs):
    worker = app.worker("--concurrency", 20)
    handles = queuekit.dispatch_many(jobs.waiter.bind("fact") for _ in range(30))
    waits(*handles)
    assert app.counts() == (0, 0, 0, 0)
    queuekit.emit("fact", "first")
    queuekit.emit("fact", "second")
    assert {each.result(60) for each in handles} == {"first"}
    worker.wait_for_output("'fact' was emitted again with another value")
    assert "waiting  jobs.waiter" in worker.output and "error" not in worker.output


@everywhere
def test_an_event_from_before_the_timeout_wins_however_late_the_workers_are(app, jobs):
    in_time, too_late = jobs.waiter.dispatch("a", 4), jobs.waiter.dispatch("b", 4)
    app.backend.pause("@side:@events", None)
    queuekit.emit("a", "in time")
    app.worker()
    wait_until(lambda: in_time.info().attempt_count > 2)
    app.backend.pause("@side:@events", 0)
    assert (in_time.result(60), too_late.result(60)) == ("in time", "timed out")


@pytest.mark.stores("postgres", "mariadb", "sqlite")
@pytest.mark.parametrize("queue", ["same", "outbox", "no outbox"])
def test_an_event_joins_its_transaction(store, shared_server, make_app, install, queue):
    env = store.env | ({} if queue == "same" else shared_server("redis").env)
    app = make_app(env | ({"QUEUE_OUTBOX": "false"} if queue == "no outbox" else {}))
    handle = install(app).waiter.dispatch("paid")
    app.worker()
    waits(handle)
    with engine_of(store.env["DATABASE_URL"]) as engine:
        for value, end in ("rolled back", Session.rollback), ("committed", Session.commit):
            with Session(engine) as session:
                session.begin()
                session.connection()
                queuekit.emit("paid", value)
                end(session)
        assert handle.result(60) == "committed"


@everywhere
def test_a_waiting_job_gives_up_its_slot_unless_its_group_is_ordered(app, jobs):
    app.worker("--concurrency", 4)
    first, second = jobs.one_at_a_time.dispatch("late"), jobs.one_at_a_time.dispatch("early")
    line = [jobs.in_line.dispatch(name) for name in ("late", "early")]
    queuekit.emit("early", 2)
    assert second.result(60) == 2
    waits(first, line[0])
    assert line[1].status() == "ready"
    queuekit.emit("late", 1)
    assert [each.result(60) for each in line] == [(1, 9, None), (2, 9, None)]
    ids = [each["id"] for each in app.records(event="ran")]
    assert ids == sorted(ids)


@everywhere
def test_a_frozen_worker_does_not_save_over_a_newer_run(app, jobs):
    handle, frozen = jobs.slow_value.dispatch(), app.worker(lease=1)
    app.wait_for(1, step="value")
    frozen.signal(signal.SIGSTOP)
    app.open("value.1")
    app.worker()
    app.wait_for(2, step="value")
    frozen.signal(signal.SIGCONT)
    wait_until(lambda: "released" in frozen.output or "lease was lost" in frozen.output)
    assert handle.info().steps == []
    app.open("value.2")
    assert handle.result(60) == 2


@pytest.mark.stores("redis", "postgres")
@pytest.mark.parametrize("how", ["crash", "timeout"])
def test_saved_progress_forgives_crashes_and_timeouts(app, jobs, how):
    app.worker()
    assert jobs.stumbling.dispatch(how, 4).result(60) == 4
    assert set(Counter(ran(app)).values()) == {1}


@everywhere
def test_a_deploy_may_add_remove_and_reorder_steps(app, jobs):
    handle = jobs.release.dispatch("deployed")
    app.drain(env={"RELEASE": "old"})
    queuekit.emit("deployed", True)
    app.drain(env={"RELEASE": "new"})
    assert handle.result(0) == ["ADDED", "b", "a", True]
    assert ran(app) == ["a", "b", "removed", "added"]


@everywhere
def test_cancelling_a_job_cancels_what_it_has_called(app, jobs):
    handle = jobs.caller.dispatch()
    app.drain()
    called = queuekit.find_batch(handle.info().steps[0].job)
    assert handle.cancel()
    app.drain()
    assert (handle.status(), called.status()) == ("cancelled", "cancelled")
    assert not app.backend.counts()


@pytest.mark.stores("default")
def test_commands_show_steps_send_events_and_retry(app, jobs):
    waiter, failing = jobs.waiter.dispatch("approved:42", 3600), jobs.needs_fix.dispatch()
    app.drain()
    shown = app.cli("show", waiter.id).stdout
    assert "the event 'approved:42'" in shown and "[hidden]" in shown and "opensesame" not in shown
    steps = json.loads(app.cli("show", waiter.id, "--json").stdout)["steps"]
    assert [(each["name"], each["state"]) for each in steps] == [
        ("prepare", "done"),
        ("approved:42", "waiting"),
    ]
    assert "must be JSON" in app.cli("emit", "approved:42", "sales", check=False).stderr
    assert "Emitted" in app.cli("emit", " approved:42 ", """'{"by": "sales"}'""").stdout
    app.cli("retry", failing.id)
    app.drain()
    assert waiter.result(0) == {"by": "sales"}
    assert "first value stays" in app.cli("emit", "approved:42").stdout
    assert ran(app, id=failing.id) == ["first"]

    app.project.write("fixed", "yes")
    app.cli("retry", failing.id, "--from-start")
    app.drain()
    assert (failing.result(0), ran(app, id=failing.id)) == ("yes", ["first", "first"])


@pytest.mark.stores("postgres", "sqlite", "mariadb")
@pytest.mark.parametrize("to_redis", [True, False])
def test_a_move_carries_steps_waits_events_and_calls(
    store, shared_server, make_app, install, to_redis
):
    old, new = ("database", "redis") if to_redis else ("redis", "database")
    app = make_app(store.env | shared_server("redis").env | {"QUEUE_CONNECTION": old})
    jobs = install(app)
    source, destination = (configuration().connection(name).backend for name in (old, new))
    queuekit.emit("kept", "from the old store")
    expected = {
        jobs.waiter.dispatch("after").id: 1,
        jobs.waiter.dispatch("undelivered").id: 2,
        jobs.waiter.dispatch("early").id: 3,
        jobs.in_line.dispatch("after").id: (1, 9, None),
        jobs.many_steps.dispatch(1010, 1, "after").id: 1011,
        jobs.many_steps.dispatch(5, 900_000, "after").id: 4_500_001,
        jobs.workflow.dispatch(7).id: jobs.expected(7),
    }
    queuekit.emit("go:7", 1000)
    worker = app.worker("--queue", "default", "--concurrency", 4)
    wait_until(lambda: "children" in source.counts(), 60)
    waits(*map(queuekit.find, expected))
    assert worker.stop() == 0
    queuekit.emit("undelivered", 2)
    queuekit.emit("early", 3, connection=new)
    app.drain(env={"QUEUE_CONNECTION": new})

    move(source, destination, None, lambda *_: None)
    assert not jobs_in(source, None)
    expected[jobs.waiter.options(connection=new).dispatch("kept").id] = "from the old store"
    app.worker(env={"QUEUE_CONNECTION": new})
    queuekit.emit("after", 1, connection=new)
    assert {id: queuekit.find(id, connection=new).result(60) for id in expected} == expected
    bodies = Counter(
        (e["id"], e["step"]) for e in app.records(event="ran") if e["step"] != "unwinding"
    )
    assert set(bodies.values()) == {1}
