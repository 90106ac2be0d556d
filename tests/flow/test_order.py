"""One producer's order holds in an ordered group, however each job travels."""

import asyncio
from contextlib import contextmanager

import psycopg
import pytest
from sqlalchemy import create_engine, make_url
from sqlalchemy.orm import Session

import queuekit
from queuekit.admin.moving import move
from queuekit.contracts import Outcome, Settlement
from queuekit.dispatch import relay
from queuekit.jobs.handler import handlers
from queuekit.settings.connections import configuration
from tests.support import Store, wait_until

FAILOVER = {"QUEUE_CONNECTION": "failover", "QUEUE_FAILOVER": "redis,database"}


def ran(app, **matching):
    return [each["n"] for each in app.records(event="end", **matching)]


@pytest.fixture
def redis(beside_redis, shared_server):
    return Store("redis", shared_server("redis"), beside_redis)


@pytest.fixture
def transaction(store):
    engine = create_engine(make_url(store.env["DATABASE_URL"]).set(drivername="postgresql+psycopg"))

    @contextmanager
    def begin():
        with Session(engine) as session, session.begin():
            session.connection()
            yield

    yield begin
    engine.dispose()


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("outlasts_hold", [False, True])
@pytest.mark.parametrize("then", ["commit", "direct", "async", "psycopg"])
def test_an_outage_behind_the_outbox_changes_no_order(
    redis, make_app, install, transaction, then, outlasts_hold
):
    app = make_app(redis.env)
    ordered = install(app).ordered
    lease = 1 if outlasts_hold else 30
    with redis.proxy() as proxy:
        queuekit.configure(**proxy.env | {"QUEUE_VISIBILITY_TIMEOUT_SECONDS": lease})
        outbox = configuration().connection("database").backend
        proxy.refuse()
        for n in range(2):
            with transaction():
                ordered.dispatch(n=n)
        if outlasts_hold:
            wait_until(lambda: outbox.counts()["@outbox:redis"].ready == 2)
        proxy.heal()
        if then == "commit":
            with transaction():
                ordered.dispatch(n=2)
        elif then == "psycopg":
            with psycopg.connect(redis.env["DATABASE_URL"]) as connection:
                ordered.options(transaction=connection).dispatch(n=2)
        elif then == "async":
            asyncio.run(ordered.adispatch(n=2))
        else:
            ordered.dispatch(n=2)
        ordered.dispatch(n=3)
        assert app.counts()[0] == 4
    app.drain()
    assert ran(app) == [0, 1, 2, 3]


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("by_name", [False, True])
def test_failover_changes_no_order(redis, make_app, install, transaction, monkeypatch, by_name):
    app = make_app(redis.env)
    install(app)
    if by_name:
        monkeypatch.delitem(handlers, "jobs.ordered")
    sent = []

    def send():
        sent.append(queuekit.dispatch_by_name("jobs.ordered", {"n": len(sent)}))

    with redis.proxy() as proxy:
        queuekit.configure(**proxy.env | FAILOVER)
        proxy.refuse()
        for _ in range(2):
            send()
            with transaction():
                send()
        proxy.heal()
        wait_until(lambda: send() or app.job(sent[-1].id))
    app.drain(env=FAILOVER)
    assert ran(app) == list(range(len(sent)))


@pytest.mark.stores("postgres")
def test_without_an_outbox_a_late_release_is_not_overtaken(
    redis, make_app, install, transaction, monkeypatch
):
    app = make_app(redis.env | {"QUEUE_OUTBOX": "false"})
    ordered, store = install(app).ordered, configuration().connection().backend

    def refuse(signals):
        raise queuekit.ConnectionFailed("It is down.")

    with monkeypatch.context() as outage:
        outage.setattr(store, "signal", refuse)
        with transaction():
            ordered.dispatch(n=0)
        with pytest.raises(queuekit.ConnectionFailed, match="An earlier job"):
            ordered.dispatch(n=9)
    ordered.dispatch(n=1)
    app.drain()
    assert ran(app) == [0, 1]


@pytest.mark.stores("postgres")
def test_a_job_stays_behind_one_that_takes_its_key_through_the_outbox(app, install, transaction):
    more = 'define("keyed", group="{key}", ordered=True, unique=True)\n'
    jobs = install(app, more)
    with psycopg.connect(app.project.env["DATABASE_URL"]) as connection:
        jobs.keyed.options(transaction=connection).dispatch(n=0)
        connection.commit()
        jobs.ordered.options(transaction=connection).dispatch(n=1)
    with transaction():
        jobs.ordered.dispatch(n=2)
    jobs.ordered.dispatch(n=3)
    app.drain()
    assert ran(app) == [0, 1, 2, 3]


@pytest.mark.stores("postgres")
def test_a_second_relay_does_not_pass_a_slow_one(redis, make_app, install, monkeypatch):
    app = make_app(redis.env)
    ordered, outbox = install(app).ordered, configuration().connection("database")
    store = configuration().connection().backend
    push, answers = store.push, []

    def commit(n):
        with psycopg.connect(redis.env["DATABASE_URL"]) as connection:
            ordered.options(transaction=connection).dispatch(n=n)

    def push_slowly(jobs):
        monkeypatch.undo()
        commit(1)
        answers.append(relay.deliver(outbox, "@outbox:redis", 30))
        return push(jobs)

    commit(0)
    monkeypatch.setattr(store, "push", push_slowly)
    relay.deliver(outbox, "@outbox:redis", 30)
    app.drain()
    assert (answers, ran(app)) == ([None], [0, 1])


@pytest.mark.stores("default", "cluster")
@pytest.mark.parametrize("queue", ["default", "wrong"])
def test_jobs_that_are_dispatched_by_name_keep_their_order_among_workers(app, jobs, queue):
    app.backend.pause(queue, None)
    for worker in [app.worker("--processes", 2) for _ in range(2)]:
        worker.wait_for_output("jobs")
    app.send_many("ordered", [{"key": "abc"[n % 3], "n": n} for n in range(150)], queue=queue)
    app.backend.pause(queue, 0)
    app.wait_until_empty()
    for start, key in enumerate("abc"):
        assert ran(app, key=key) == list(range(start, 150, 3))


def test_a_job_by_name_waits_for_an_earlier_one_that_another_worker_has(app, jobs):
    app.send_many("ordered", [{"n": n} for n in range(3)])
    (first,) = app.backend.reserve("default", 1, "other", 3600).jobs
    other = app.send("plain", {"priority": 1}, key="b", n=9)
    app.worker()
    app.wait_for(1, event="end", id=other)
    wait_until(lambda: app.counts()[2] > 1)  # The worker has taken a later one of the group.
    app.backend.settle(Settlement("default", outcomes=[Outcome(first, "release")]))
    app.wait_until_empty()
    assert ran(app) == [9, 0, 1, 2]


@pytest.mark.stores("sqlite")
def test_a_move_leaves_an_ordered_group_where_it_is_running(store, redis, make_app, install):
    app = make_app(redis.env)
    ordered = install(app).ordered.options(connection="database")
    source = configuration().connection("database").backend
    old_worker = app.worker(env=store.env)
    app.worker()
    queuekit.dispatch_many(ordered.bind(n=n, gate="gate") for n in range(3))
    app.wait_for(1, event="start")
    assert move(source, app.backend, None, lambda *_: None) == 0
    source.pause("default", None)
    assert move(source, app.backend, None, lambda *_: None) == 0
    app.open()
    assert old_worker.stop() == 0
    assert move(source, app.backend, None, lambda *_: None) == 2
    app.backend.pause("default", 0)
    app.wait_until_empty()
    assert ran(app) == [0, 1, 2]
    assert not app.records(event="overlap")
