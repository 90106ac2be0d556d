"""What a commit writes, and what follows it."""

import asyncio
import json
import threading

import pytest
from sqlalchemy import event, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import queuekit
from queuekit.dispatch import sender
from queuekit.settings.connections import configuration
from queuekit_sql.database import Database
from queuekit_sql.sharing import JoinedSession
from tests.transactions.shop import DATABASES, Order, anywhere, insert, on


@pytest.fixture
def statements(monkeypatch):
    """Those that queuekit runs on the application's connection."""
    seen = []

    def counted(method):
        return lambda self, *args: seen.append(args[0]) or method(self, *args)

    for name in ("raw", "count", "many"):
        monkeypatch.setattr(JoinedSession, name, counted(getattr(JoinedSession, name)))
    return seen


@on(*(f"{database}-{queue}" for database in DATABASES for queue in ("same", "redis")))
def test_a_thousand_dispatches_make_a_few_statements_and_keep_their_order(shop, statements):
    shop.order(0)
    shop.order(1)
    statements.clear()
    with shop.engine.begin():
        for id in range(2, 1002):
            shop.receipt.dispatch(id)
        assert not statements
    assert 1 <= len(statements) <= 2
    assert shop.stored() == list(range(1002))


@on(*(f"{database}-{queue}" for database in DATABASES for queue in ("same", "other")))
def test_options_and_any_text_arrive_whole_on_every_driver(shop):
    note, ids = "é😀 '\"\\ %s %(x)s $1 ? \x00", []

    def dispatch(connection):
        with connection.begin():
            ids.append(shop.receipt.options(priority=3, timeout=5).dispatch(1, note).id)
        with connection.begin():
            ids.append(shop.receipt.options(priority=3).dispatch(2, note).id)
            ids.append(shop.receipt.options(delay=500, max_attempts=1).dispatch(3, note).id)

    async def main(engine):
        async with engine.connect() as connection:
            await connection.run_sync(dispatch)

    for driver in [None, *["postgresql+psycopg2"] * (shop.database == "postgres")]:
        with shop.connect(driver=driver).connect() as connection:
            dispatch(connection)
    shop.run(main)
    sender.flush()
    found = {job.id: job for job in configuration().connection().backend.find(ids)}
    assert [(found[id].priority, found[id].state, bool(found[id].headers)) for id in ids] == [
        (3, "ready", True),
        (3, "ready", False),
        (0, "delayed", True),
    ] * (len(ids) // 3)
    assert {json.loads(job.payload)["note"] for job in found.values()} == {note}


@on("sqlite-same")
def test_a_savepoint_that_commits_no_row_on_sqlite_commits_no_job(shop):
    with Session(shop.engine) as session:
        session.begin()
        with session.begin_nested():
            session.scalars(select(Order)).all()
            shop.receipt.dispatch(1)
        session.rollback()
    assert shop.jobs() == []


@on("sqlite-same")
def test_a_job_sent_regardless_does_not_wait_for_the_caller_s_own_lock(shop):
    with shop.engine.connect() as connection:
        connection.execute(insert(1))
        shop.receipt.options(after_commit=False).dispatch(1)
        connection.rollback()
        assert shop.stored() == [1]
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        connection.execute(select(Order)).all()
        shop.receipt.dispatch(2)
    assert shop.jobs() == [1, 2]


@on("mariadb-same", "mariadb-redis", "mariadb-bare")
def test_two_phase_commit(shop):
    with Session(shop.engine, twophase=True) as session:
        for id, ending in ((1, session.rollback), (2, session.commit)):
            session.add(Order(id=id))
            shop.receipt.dispatch(id)
            session.prepare()
            shop.receipt.dispatch(id + 10)
            ending()
    assert (shop.jobs(), shop.orders(), shop.stored(state="waiting")) == ([2, 12], [2], [])


@on("sqlite-same")
def test_a_commit_does_not_wait_for_the_caller_s_own_lock_on_the_queue(shop):
    with shop.engine.begin() as outer:
        outer.execute(insert(1))
        with pytest.raises(queuekit.ConnectionFailed, match="holds the lock"):
            shop.order(2, shop.create_orders(shop.connect("elsewhere")))
        shop.receipt.dispatch(1)
    assert shop.jobs() == shop.orders() == [1]


@on("postgres-same", "sqlite-redis")
def test_a_commit_listener_s_job_is_inserted_in_the_transaction(shop, monkeypatch):
    monkeypatch.setattr("queuekit.dispatch.after_commit.submit", lambda *_: None)
    event.listen(shop.engine, "commit", lambda _: shop.receipt.dispatch(2))
    shop.order(1)
    assert len(shop.jobs()) + shop.outbox() == 2


@anywhere
def test_idle_workers_are_woken_after_the_commit(shop):
    watcher = configuration().connection().backend.watch()
    with shop.engine.begin():
        shop.receipt.options(queue="mail").dispatch(1)
        assert watcher.wait(0) == set()
    assert watcher.wait(30) == {"mail"}
    watcher.close()


@on("postgres-same", "postgres-other", "postgres-redis", "postgres-bare", "mariadb-other")
def test_an_async_commit_uses_queuekit_s_own_connections_off_the_loop(shop, monkeypatch):
    threads = set()

    def noting(method):
        return lambda *args: threads.add(threading.current_thread()) or method(*args)

    monkeypatch.setattr(Database, "connect", noting(Database.connect))
    kind = type(configuration().connection().backend)
    monkeypatch.setattr(kind, "push", noting(kind.push))

    async def main(engine):
        async with AsyncSession(engine) as session, session.begin():
            await shop.receipt.adispatch(1)
        await shop.receipt.adispatch(2)

    shop.run(main)
    sender.flush()
    assert threads and threading.current_thread() not in threads
    assert shop.stored() == [1, 2]


@on("postgres-sync")
def test_the_sync_connection_runs_jobs_after_the_commit(shop, caplog):
    @queuekit.job
    def broken():
        raise KeyError("out of paper")

    @queuekit.job
    def nested(id: int):
        session.add(Order(id=id))
        shop.receipt.dispatch(id)
        session.commit()

    @queuekit.job
    async def later(id: int):
        await asyncio.sleep(0)
        shop.receipt(id)

    with Session(shop.engine) as session:
        for id, ending in ((1, session.rollback), (2, session.commit)):
            session.execute(insert(id))
            broken.dispatch()
            shop.receipt.dispatch(id)
            nested.dispatch(id + 1)
            assert shop.ran == []
            ending()

    async def main(engine):
        async with AsyncSession(engine) as session, session.begin():
            session.add(Order(id=4))
            await later.adispatch(4)

    shop.run(main)
    assert shop.ran == [(2, True), (3, True), (4, True)]
    assert caplog.text.count("failed, after its transaction had committed") == 1
