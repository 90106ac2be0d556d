"""The later of two debounced dispatches wins, however each one travels."""

import time

import psycopg
import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

import queuekit
from queuekit.admin.moving import move
from queuekit.settings.connections import configuration
from queuekit.testing import FakeQueue
from tests.support import Store, wait_until

OLD, NEW = 1, 2


def effects(app):
    return [each["n"] for each in app.records(event="end")]


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("on_redis", [False, True])
def test_an_old_dispatch_that_is_relayed_late_loses(
    store, beside_redis, make_app, install, on_redis, has_run
):
    app = make_app(beside_redis if on_redis else store.env)
    jobs = install(app)
    with psycopg.connect(store.env["DATABASE_URL"]) as connection:
        old = jobs.latest.options(transaction=connection).dispatch(n=OLD)
        if has_run:
            app.worker()
            new = jobs.latest.dispatch(n=NEW)
            wait_until(lambda: new.status() == "succeeded")
    if not has_run:
        jobs.latest.dispatch(n=NEW)
        app.backend.pause("default", None)
        app.worker()
        wait_until(lambda: (job := app.job(old.id)) and job.queue == "default")
        app.backend.pause("default", 0)
    wait_until(lambda: old.status() == "cancelled")
    app.wait_until_empty()
    assert effects(app) == [NEW]


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("outbox", ["true", "false"])
@pytest.mark.parametrize("by_name", [False, True])
def test_later_means_committed_later(beside_redis, make_app, install, monkeypatch, outbox, by_name):
    app = make_app(beside_redis | {"QUEUE_OUTBOX": outbox})
    jobs = install(app)
    if by_name:
        monkeypatch.delitem(queuekit.jobs.handler.handlers, "jobs.latest")

    def dispatch(n, **options):
        if by_name:
            return queuekit.dispatch_by_name("jobs.latest", {"n": n}, **options)
        return jobs.latest.options(**options).dispatch(n=n)

    engine = create_engine(
        beside_redis["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
    )
    with Session(engine) as session, session.begin():
        session.connection()
        dispatch(NEW)
        dispatch(OLD, after_commit=False)
    engine.dispose()
    app.worker("--processes", 2)
    app.wait_until_empty()
    assert effects(app)[-1] == NEW


def test_a_dispatch_replaces_a_job_that_waits_for_its_retry(app, jobs):
    app.worker()
    old = jobs.latest.dispatch(n=OLD, failures=1)
    wait_until(lambda: (job := app.job(old.id)).attempts and job.state == "delayed")
    assert jobs.latest.dispatch(n=NEW).id == old.id
    app.wait_until_empty()
    assert effects(app) == [NEW]


@pytest.mark.stores("default", "cluster")
@pytest.mark.parametrize("failures", [0, 1])
def test_a_dispatch_during_a_run_waits_for_it_and_cancels_its_retry(app, jobs, failures):
    app.worker("--concurrency", 2)
    old = jobs.latest.dispatch(n=OLD, gate="old", failures=failures)
    app.wait_for(1, event="start")
    new = jobs.latest.dispatch(n=NEW)
    assert new.status() == "waiting"
    assert "earlier run" in new.info().waits_for
    app.open("old")
    wait_until(lambda: new.status() == "succeeded")
    assert old.status() == ("cancelled" if failures else "succeeded")
    assert [each.outcome for each in old.info().attempts] == ["failed" if failures else "returned"]
    assert effects(app) == [OLD, NEW][failures:]
    assert not app.records(event="overlap")


def test_a_failed_job_that_is_retried_by_hand_does_not_undo_a_later_one(app, jobs):
    app.worker()
    old = jobs.latest.options(max_attempts=1).dispatch(n=OLD, failures=1)
    app.wait_until_in("failed", old.id)
    jobs.latest.dispatch(n=NEW)
    app.wait_for(1, event="end")
    assert old.retry()
    app.wait_until_empty()
    assert (old.status(), len(app.records(event="start"))) == ("cancelled", 2)


def test_a_ready_job_keeps_its_place_in_a_backlog(app, jobs):
    first = jobs.latest.dispatch(n=OLD)
    app.wait_until_in("ready", first.id)
    queuekit.dispatch_many(jobs.plain.bind("other", 9) for _ in range(3))
    assert jobs.latest.dispatch(n=NEW).id == first.id
    app.drain()
    assert effects(app) == [NEW, 9, 9, 9]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("later", ["database", "redis"])
def test_a_move_keeps_the_later_dispatch_of_either_store(beside_redis, make_app, install, later):
    app = make_app(beside_redis)
    jobs = install(app)
    for n, name in enumerate(sorted(("database", "redis"), key=later.__eq__), OLD):
        jobs.latest.options(connection=name).dispatch(n=n)
    move(configuration().connection("database").backend, app.backend, None, lambda *_: None)
    app.worker()
    app.wait_until_empty()
    assert effects(app) == [NEW]


@pytest.mark.stores("sqlite")
def test_a_dispatch_that_reaches_a_job_while_it_is_being_moved_is_not_lost(
    beside_redis, make_app, install, monkeypatch
):
    app = make_app(beside_redis)
    latest = install(app).latest.options(connection="database")
    source = configuration().connection("database").backend
    first = latest.dispatch(n=OLD)
    wait_until(lambda: first.status() == "ready")
    settle, late = source.settle, [NEW]

    def dispatch_first(settlement):
        if late:
            assert latest.dispatch(n=late.pop()).id == first.id
        return settle(settlement)

    monkeypatch.setattr(source, "settle", dispatch_first)
    move(source, app.backend, None, lambda *_: None)
    app.drain()
    assert (effects(app), source.counts()) == ([NEW], {})


@pytest.mark.stores("sqlite")
def test_a_failover_connection_does_not_bring_back_an_old_value(
    store, shared_server, make_app, install
):
    redis = Store("redis", shared_server("redis"), store.env | shared_server("redis").env)
    app = make_app(redis.env)
    jobs = install(app)
    failover = {"QUEUE_CONNECTION": "failover", "QUEUE_FAILOVER": "redis,database"}
    with redis.proxy() as proxy:
        queuekit.configure(**proxy.env | failover)
        proxy.refuse()
        old = jobs.latest.dispatch(n=OLD)
    queuekit.configure(**redis.env | failover)
    jobs.latest.dispatch(n=NEW)
    app.worker(env=failover)
    wait_until(lambda: old.status() == "cancelled")
    app.wait_until_empty()
    assert effects(app) == [NEW]


@pytest.mark.stores("sqlite")
def test_a_direct_dispatch_wins_whatever_another_clock_said(app, jobs, monkeypatch):
    with monkeypatch.context() as ahead:
        ahead.setattr(time, "time_ns", lambda: round((time.time() + 1800) * 1e9))
        jobs.latest.dispatch(n=OLD)
    jobs.latest.dispatch(n=NEW)
    app.worker()
    app.wait_until_empty()
    assert effects(app) == [NEW]


@pytest.mark.stores("sqlite")
def test_the_fake_queue_drops_a_retry_as_a_worker_does(jobs):
    with FakeQueue() as queue:
        jobs.latest.dispatch(n=OLD, failures=1)
        queue.advance(1, allow_errors=True)
        jobs.latest.dispatch(n=NEW)
        assert [run.arguments["n"] for run in queue.drain()] == [NEW]
