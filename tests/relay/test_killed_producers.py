"""Producers and relays that are killed before each of their writes in turn."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest

import queuekit
from queuekit import JobFailed
from queuekit.settings.connections import configuration
from tests.support import wait_until

pytestmark = pytest.mark.stores("sqlite")

SHOP = """
    import itertools, os, signal, sys, time

    import ledger, queuekit_redis, queuekit_sql, sqlalchemy
    from queuekit import batch, chain, job
    from queuekit.dispatch import sender
    from queuekit.settings.connections import configuration

    engine = sqlalchemy.create_engine(os.environ["DATABASE_URL"], poolclass=sqlalchemy.NullPool)

    @job(keep_result=600)
    def step(order: int, name: str, padding: str = ""):
        ledger.record(order=order, step=name)

    def workflow(kind, order):
        large = "x" * 600_000 * (kind == "large")
        a, b = step.bind(order, "a", large), step.bind(order, "b", large)
        c = step.options(queue="mail" if large else "default").bind(order, "c")
        return chain(a, b, c) if kind == "chain" else batch([a, b], then=c)

    def place(kind, order):
        with engine.begin() as connection:
            connection.exec_driver_sql(f"INSERT INTO orders VALUES ({order})")
            dispatched = step.bind(order, "a") if kind == "job" else workflow(kind, order)
            ledger.record(order=order, id=dispatched.dispatch().id)

    def survives(work, writes, methods=("push", "settle", "signal", "remove")):
        '''Do it in a process that is killed once it has made so many writes to its stores.'''
        if pid := os.fork():
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert code in (0, -signal.SIGKILL), code
            return not code
        made = itertools.count()

        def counted(write):
            def call(*args):
                if next(made) == writes:
                    os.kill(os.getpid(), signal.SIGKILL)
                return write(*args)
            return call

        for name in ("redis", "database"):
            store = configuration().connection(name).backend
            for method in methods:
                setattr(store, method, counted(getattr(store, method)))
        work()
        sender.flush()
        os._exit(0)

    def until_all_has_run():
        counts = configuration().connection("redis").backend.counts
        while any(each.ready or each.running for each in [*counts().values(), *counts().values()]):
            time.sleep(0.01)
"""
UNKNOWN = "It is unknown whether its transaction committed"


@pytest.fixture
def app(store, redis, database, make_app):
    app = make_app(redis.env | {"QUEUE_VISIBILITY_TIMEOUT_SECONDS": "1"})
    app.project.write("shop.py", SHOP)
    database.migrate()
    with closing(sqlite3.connect(store.env["DATABASE_URL"].removeprefix("sqlite:///"))) as shop:
        shop.execute("CREATE TABLE orders (id INTEGER)")
        app.orders = lambda: [id for (id,) in shop.execute("SELECT id FROM orders")]
        yield app


def runs(app):
    return Counter((each["order"], each["step"]) for each in app.records() if "step" in each)


def once_each(orders):
    return Counter((order, step) for order in orders for step in "abc")


def test_a_workflow_in_the_outbox_runs_once_whoever_is_killed(app, database):
    app.worker(env={"QUEUE_OUTBOX": "false"})  # It relays nothing.
    app.project.python("""
        from shop import *
        from queuekit.dispatch import outbox_rows, relay

        wrap = outbox_rows.wrap
        outbox_rows.wrap = lambda job, destination, hold=0: wrap(job, destination)
        outbox, orders = configuration().connection("database"), itertools.count()

        def relay_all():
            # The last relay's leases and its lock end at once, and not after half a minute.
            outbox.backend.reclaim("@outbox:redis", "", crashed=True)
            outbox.backend.write_record("relay", "@outbox:redis", b"", 0)
            relay.deliver(outbox, "@outbox:redis", 30)

        for kind in ("chain", "batch", "large"):
            for killed in ("producer", "relay"):
                for writes, order in enumerate(orders):
                    survived = survives(lambda: place(kind, order), writes * (killed == "producer"))
                    if killed == "relay":
                        survived = survives(relay_all, writes)
                    until_all_has_run()
                    relay_all()
                    if survived:
                        break
    """)
    app.wait_until_empty()
    assert len(app.orders()) >= 24  # Each of the six series has had three kills or more.
    assert (runs(app), database.counts()) == (once_each(app.orders()), {})


def test_a_workflow_in_a_failover_connection_is_whole_or_absent(app, redis, database, monkeypatch):
    failover = {"QUEUE_CONNECTION": "failover", "QUEUE_FAILOVER": "redis,database"}
    with redis.proxy() as proxy:
        proxy.refuse()
        program = """
            from shop import *
            from queuekit.lifecycle import starting

            starting._GUARD_SECONDS = 1
            for order in itertools.count():
                if survives(workflow("large", order).dispatch, order):
                    break
            print(order)
        """
        whole = int(app.project.python(program, env=proxy.env | failover).stdout)
    assert whole > 3
    app.worker(env=failover)
    wait_until(lambda: not database.counts(), 60, database.counts)
    app.wait_until_empty()
    assert runs(app) == once_each([whole])


@pytest.mark.parametrize("first_store", ["up", "down"])
def test_jobs_whose_producer_dies_after_the_commit_fail_until_they_are_retried(
    app, redis, store, configure, tmp_path, first_store
):
    env = {
        "QUEUE_OUTBOX": "false",
        "QUEUE_CONNECTION": "failover" if first_store == "down" else "redis",
        "QUEUE_FAILOVER": "redis,spare",
        "QUEUE_SPARE_CONNECTION": "database",
        "DATABASE_SPARE_URL": f"sqlite:///{tmp_path}/spare.db",
    }
    with redis.proxy() as proxy:
        if first_store == "down":
            proxy.refuse()
        program = """
            from shop import *

            kill = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            for order, kind in enumerate(["job", "chain", "batch", "large", "chain"]):
                def work():
                    for name in ("redis", "spare"):
                        configuration().connection(name).backend.signal = kill
                    place(kind, order)
                assert not survives(work, -1)
        """
        app.project.python(program, env=proxy.env | env)
    assert app.orders() == [0, 1, 2, 3, 4]
    job, *workflows, unwanted = ids = [each["id"] for each in app.records()]
    configure(app.project.env | env)
    app.worker(env=env)
    wait_until(lambda: sum(each.failed for each in app.backend.counts().values()) == 5, 60)

    for id in (job, workflows[0]):
        with pytest.raises(JobFailed, match=f"{UNKNOWN}.*queuekit retry"):
            queuekit.find(id).result(0)
    assert all(UNKNOWN in " ".join(app.cli("show", id).stdout.split()) for id in ids[1:3])
    assert app.cli("failed", "--json").stdout.count(UNKNOWN) == 5
    app.cli("retry", "--all")
    app.cli("prune", "--hours", 0, check=False)
    assert sum(each.failed for each in app.backend.counts().values()) == 5
    assert not runs(app)

    app.cli("forget", unwanted)
    assert queuekit.find(workflows[0]).retry()
    app.cli("retry", job, *workflows[1:])
    app.wait_until_empty()
    assert runs(app) == once_each([1, 2, 3]) + Counter([(0, "a")])
    assert not configuration().connection("spare").backend.counts()


def test_a_large_workflow_without_an_outbox_is_whole_or_absent(app):
    program = """
        from shop import *
        from queuekit.lifecycle import starting

        starting._GUARD_SECONDS = 1
        for order in itertools.count():
            if survives(lambda: place("large", order), order, ("push", "settle")):
                break
    """
    app.project.python(program, env={"QUEUE_OUTBOX": "false"})
    app.worker()
    app.wait_until_empty()
    (order,) = app.orders()
    assert order > 3
    assert runs(app) == once_each([order])
