"""What is left when a commit fails, or the database rolls back by itself."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError, IntegrityError, OperationalError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import queuekit
from queuekit_sql.sharing import JoinedSession
from tests.transactions.shop import DATABASES, Order, each_database, insert, on


@on(*(f"{d}-{q}" for d in ("postgres", "sqlite") for q in ("same", "redis", "bare")))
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
    assert shop.stored(state="waiting") == []


@on("mariadb-same", "mariadb-redis", "mariadb-bare")
def test_a_connection_that_is_lost_before_the_commit_leaves_no_job(shop, shared_server):
    with Session(shop.engine) as session:
        session.execute(insert(1))
        shop.receipt.dispatch(1)
        shared_server("mariadb").execute(f"KILL {session.scalar(text('SELECT CONNECTION_ID()'))}")
        with pytest.raises(OperationalError) as caught:
            session.commit()
        assert caught.value.connection_invalidated
    shop.order(2)
    assert shop.jobs() == shop.orders() == [2]


@each_database
def test_a_failed_insert_fails_the_commit_and_leaves_the_connection_usable(shop):
    shop.order(1)
    shop.order(2)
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
        shop.order(1)
    assert shop.orders() == []


@on("mariadb-same", "mariadb-bare")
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


@on("sqlite-same", "sqlite-bare")
def test_a_rollback_by_sqlite_itself_drops_the_jobs_that_it_undid(shop):
    with shop.engine.begin() as connection:
        connection.execute(insert(1))
        shop.receipt.dispatch(1)
        with suppress(DBAPIError):
            connection.exec_driver_sql("INSERT OR ROLLBACK INTO orders (id) VALUES (1)")
        connection.execute(insert(2))
        shop.receipt.dispatch(2)
    assert shop.jobs() == shop.orders() == [2]


@on("postgres-same", "postgres-redis")
def test_a_commit_that_is_cancelled_keeps_neither_rows_nor_jobs(shop, monkeypatch):
    async def main(engine):
        async def place():
            async with AsyncSession(engine) as session:
                session.add(Order(id=1))
                await shop.receipt.adispatch(1)
                await session.commit()

        insert_jobs = JoinedSession.count
        monkeypatch.setattr(
            JoinedSession, "count", lambda *args: (task.cancel(), insert_jobs(*args))
        )
        task = asyncio.create_task(place())
        with pytest.raises(asyncio.CancelledError):
            await task

    shop.run(main)
    assert (shop.jobs(), shop.orders(), shop.outbox()) == ([], [], 0)
