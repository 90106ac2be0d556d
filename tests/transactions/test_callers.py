"""A transaction is joined only by the threads and tasks that use it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from tests.transactions.shop import Order, anywhere, insert, on


@anywhere
def test_a_dependency_may_begin_and_end_it_in_other_threads(shop):
    """As FastAPI runs a dependency and its endpoint: pooled threads, and copies of one context."""

    def step(work, *args):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(copy_context().run, work, *args).result()

    def endpoint(order):
        order.total = 5
        shop.receipt.dispatch(order.id)

    with Session(shop.engine) as session:
        step(session.begin)
        step(session.add, order := Order(id=1))
        step(session.flush)
        step(endpoint, order)
        assert shop.jobs() == []
        step(session.commit)
    assert shop.jobs() == [1]


@anywhere
def test_another_thread_or_request_does_not_join(shop):
    with Session(shop.engine) as session, ThreadPoolExecutor(1) as pool:
        pool.submit(copy_context().run, session.add, Order(id=1)).result()
        pool.submit(copy_context().run, shop.receipt.dispatch, 1).result()
        session.add(Order(id=2))
        pool.submit(copy_context().run, shop.receipt.dispatch, 2).result()
    assert shop.jobs() == [1, 2]


@on("postgres-same", "mariadb-redis", "sqlite-same")
def test_concurrent_threads(shop):
    sessions, together = scoped_session(sessionmaker(shop.engine)), threading.Barrier(6)

    def customer(id):
        sessions.add(Order(id=id))
        together.wait(30)
        shop.receipt.dispatch(id)
        together.wait(30)
        sessions.commit() if id % 2 else sessions.rollback()
        sessions.remove()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(customer, range(18)))
    assert shop.jobs() == shop.orders() == list(range(1, 18, 2))


@on("postgres-same", "mariadb-other", "sqlite-same", "postgres-memory")
def test_concurrent_tasks(shop):
    async def main(engine):
        together = asyncio.Barrier(6)

        async def customer(id):
            with suppress(KeyError):
                async with async_sessionmaker(engine).begin() as session:
                    session.add_all([Order(id=id), Order(id=id + 10)])
                    await together.wait()
                    await asyncio.gather(*map(shop.receipt.adispatch, (id, id + 10)))
                    await together.wait()
                    if id % 2:
                        raise KeyError

        await asyncio.gather(*map(customer, range(6)))

    shop.run(main)
    assert shop.jobs() == shop.orders() == [0, 2, 4, 10, 12, 14]


@anywhere
def test_a_child_task_joins_only_if_it_names_the_transaction(shop):
    async def main(engine):
        async def child(id, **options):
            await shop.receipt.options(**options).adispatch(id)

        async with AsyncSession(engine) as session, engine.connect() as connection:
            await session.execute(insert(1))
            await asyncio.create_task(child(1))
            await asyncio.create_task(child(2, transaction=session))
            await asyncio.create_task(child(3, transaction=connection))
            assert shop.stored() == [1]
            await connection.commit()

    shop.run(main)
    assert shop.jobs() == [1, 3]
