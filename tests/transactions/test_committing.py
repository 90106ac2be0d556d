"""What a commit writes, and what is left when it fails."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import create_engine, make_url, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError, OperationalError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import queuekit
from queuekit.producer import sender
from queuekit.settings.connections import configuration
from queuekit_sql.database import Database
from queuekit_sql.sharing import Guest
from tests.transactions.shop import DATABASES, Order, anywhere, each_database, insert, on


@pytest.fixture
def statements(monkeypatch):
    """Those that queuekit runs on the application's connection."""
    seen = []

    def counted(method):
        return lambda self, *args: seen.append(args[0]) or method(self, *args)

    for name in ("raw", "count", "many"):
        monkeypatch.setattr(Guest, name, counted(getattr(Guest, name)))
    return seen


def order(shop, id, engine=None):
    with Session(engine or shop.engine) as session, session.begin():
        session.add(Order(id=id))
        return shop.receipt.dispatch(id)


@on(*(f"{database}-{queue}" for database in DATABASES for queue in ("same", "redis")))
def test_a_thousand_dispatches_make_a_few_statements_and_keep_their_order(shop, statements):
    order(shop, 0)
    order(shop, 1)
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


@on(*(f"{d}-{q}" for d in ("postgres", "sqlite") for q in ("same", "redis", "memory")))
def test_a_refused_commit_leaves_no_job(shop):
    with shop.engine.connect() as connection:
        if shop.database == "sqlite":
            connection.exec_driver_sql("PRAGMA foreign_keys = ON")
        connection.exec_driver_sql(
            "CREATE TEMPORARY TABLE lines "
            "(id int PRIMARY KEY, parent int REFERENCES lines DEFERRABLE INITIALLY DEFERRED)"
        )
        connection.commit()
        connection.execute(insert(1))
        connection.exec_driver_sql("INSERT INTO lines VALUES (1, 404)")
        shop.receipt.dispatch(1)
        with pytest.raises(IntegrityError):
            connection.commit()
        connection.rollback()
        connection.execute(insert(2))
        shop.receipt.dispatch(2)
        connection.commit()
    assert shop.jobs() == shop.orders() == [2]


@on("mariadb-same", "mariadb-redis", "mariadb-memory")
def test_a_connection_that_is_lost_before_the_commit_leaves_no_job(shop, shared_server):
    with Session(shop.engine) as session:
        session.execute(insert(1))
        shop.receipt.dispatch(1)
        shared_server("mariadb").execute(f"KILL {session.scalar(text('SELECT CONNECTION_ID()'))}")
        with pytest.raises(OperationalError) as caught:
            session.commit()
        assert caught.value.connection_invalidated
    order(shop, 2)
    assert shop.jobs() == shop.orders() == [2]


@each_database
def test_a_failed_insert_fails_the_commit_and_leaves_the_connection_usable(shop):
    order(shop, 1)
    order(shop, 2)
    table = shop.env["QUEUE_PREFIX"] + (".jobs" if shop.database == "postgres" else "_jobs")
    with shop.engine.begin() as connection:
        connection.exec_driver_sql(f"DROP TABLE {table}")
    with shop.engine.connect() as connection:
        with pytest.raises(queuekit.ConfigError, match="queuekit migrate"), connection.begin():
            connection.execute(insert(3))
            shop.receipt.dispatch(3)
        with connection.begin():
            connection.execute(insert(4))
    with Session(shop.engine) as session:
        session.add(Order(id=5))
        shop.receipt.dispatch(5)
        with pytest.raises(queuekit.ConfigError):
            session.commit()
        session.rollback()
        session.add(Order(id=6))
        session.commit()
    assert shop.orders() == [1, 2, 4, 6]


@pytest.mark.parametrize("database", DATABASES)
def test_no_table_is_made_if_that_is_turned_off(open_shop, database):
    shop = open_shop(database, auto_migrate=False)
    with pytest.raises(queuekit.ConfigError, match="queuekit migrate"):
        order(shop, 1)
    assert shop.orders() == []


@on("mariadb-same", "mariadb-memory")
def test_a_swallowed_deadlock_drops_the_jobs_that_it_undid(shop, caplog):
    together = threading.Barrier(2)

    def customer(id):
        with shop.engine.begin() as connection:
            connection.execute(insert(id))
            shop.receipt.dispatch(id)
            together.wait(30)
            with suppress(OperationalError):
                connection.execute(text(f"UPDATE orders SET total = 1 WHERE id = {3 - id}"))
            connection.execute(insert(id + 10))
            shop.receipt.dispatch(id + 10)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(customer, (1, 2)))
    assert shop.jobs() == shop.orders()
    assert len(shop.orders()) == 3
    assert "a statement had failed" in caplog.text


@on("sqlite-same", "sqlite-memory")
def test_a_rollback_by_sqlite_itself_drops_the_jobs_that_it_undid(shop):
    with shop.engine.begin() as connection:
        connection.execute(insert(1))
        shop.receipt.dispatch(1)
        with suppress(DBAPIError):
            connection.exec_driver_sql("INSERT OR ROLLBACK INTO orders (id) VALUES (1)")
        connection.execute(insert(2))
        shop.receipt.dispatch(2)
    assert shop.jobs() == shop.orders() == [2]


@on("sqlite-same")
def test_a_savepoint_that_commits_no_row_on_sqlite_commits_no_job(shop):
    with Session(shop.engine) as session:
        session.begin()
        with session.begin_nested():
            session.scalars(select(Order)).all()
            shop.receipt.dispatch(1)
        session.rollback()
    assert shop.jobs() == []


@on("postgres-same", "postgres-redis")
def test_a_commit_that_is_cancelled_keeps_neither_rows_nor_jobs(shop, monkeypatch):
    async def main(engine):
        async def place():
            async with AsyncSession(engine) as session:
                session.add(Order(id=1))
                await shop.receipt.adispatch(1)
                await session.commit()

        insert_jobs = Guest.count
        monkeypatch.setattr(Guest, "count", lambda *args: (task.cancel(), insert_jobs(*args)))
        task = asyncio.create_task(place())
        with pytest.raises(asyncio.CancelledError):
            await task

    shop.run(main)
    assert (shop.jobs(), shop.orders(), shop.outbox()) == ([], [], 0)


@on("sqlite-same", "sqlite-redis")
def test_sqlite_s_first_use_needs_no_second_connection(shop, monkeypatch):
    with monkeypatch.context() as patch:
        own = Database.connect
        caller = threading.current_thread()

        def connect(self):
            assert threading.current_thread() is not caller
            return own(self)

        patch.setattr(Database, "connect", connect)
        order(shop, 1)
    assert shop.jobs() == [1]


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


@each_database
def test_the_same_database_is_known_however_it_is_spelled(shop, monkeypatch):
    url = make_url(shop.url).set(drivername=shop.engine.url.drivername)
    if shop.database == "sqlite":
        (shop.folder / "link.db").symlink_to(url.database)
        url = url.set(database="link.db")
    else:
        url = url.set(host="127.1")  # for mysqlclient, localhost would mean the default socket
    engine = create_engine(url)
    monkeypatch.delattr("queuekit.transactions.courier.send")
    order(shop, 1, engine)
    engine.dispose()
    assert shop.jobs() == [1]


@pytest.mark.stores("postgres", "mariadb")
def test_a_database_of_the_same_name_on_another_server_is_not_the_same(open_shop, own_store):
    shop = open_shop(own_store.name)
    own_store.server.execute(f"CREATE DATABASE {shop.engine.url.database}")
    copy = shop.create_orders(create_engine(shop.engine.url.set(port=own_store.server.port)))
    order(shop, 1, copy)
    copy.dispose()
    assert (shop.jobs(), shop.orders()) == ([1], [])


@on("postgres-same", "mariadb-same")
def test_the_caller_s_own_engine_needs_no_second_connection(shop):
    engine = shop.connect(pool_size=1, max_overflow=0, pool_timeout=5)
    queuekit.configure(engine=engine)
    order(shop, 1, engine)
    assert shop.jobs() == [1]


@on("mariadb-same", "mariadb-redis")
def test_two_phase_commit(shop):
    with Session(shop.engine, twophase=True) as session:
        for id, ending in ((1, session.rollback), (2, session.commit)):
            session.add(Order(id=id))
            shop.receipt.dispatch(id)
            session.prepare()
            ending()
    assert shop.jobs() == shop.orders() == [2]


@anywhere
def test_idle_workers_are_woken_after_the_commit(shop):
    watcher = configuration().connection().backend.watch()
    with shop.engine.begin():
        shop.receipt.options(queue="mail").dispatch(1)
        assert watcher.wait(0) == set()
    assert watcher.wait(30) == {"mail"}
    watcher.close()


@on("postgres-same", "postgres-other", "postgres-redis", "postgres-memory", "mariadb-other")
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
