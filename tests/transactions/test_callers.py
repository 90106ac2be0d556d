"""A transaction is joined by the threads and tasks that use it, or that inherit their context."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial

import pytest
from sqlalchemy import event
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import queuekit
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
def test_a_thread_joins_only_if_it_carries_the_context(shop):
    with Session(shop.engine) as session, ThreadPoolExecutor(1) as pool:
        pool.submit(copy_context().run, session.add, Order(id=1)).result()
        pool.submit(copy_context().run, shop.receipt.dispatch, 1).result()  # another request
        session.add(Order(id=2))
        pool.submit(shop.receipt.dispatch, 2).result()
        pool.submit(copy_context().run, shop.receipt.dispatch, 3).result()
        session.rollback()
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


@on("postgres-same", "mariadb-other", "sqlite-same", "postgres-bare")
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


@on("postgres-same", "sqlite-same", "postgres-redis")
def test_helpers_under_gather_share_the_fate_of_their_parent_s_transaction(shop):
    async def helper(id):
        await asyncio.sleep(0)
        await shop.receipt.adispatch(id)
        await asyncio.to_thread(shop.receipt.dispatch, id + 1)

    async def main(engine):
        async with AsyncSession(engine) as session:
            for id, ending in ((10, session.rollback), (20, session.commit)):
                await session.execute(insert(id))
                await asyncio.gather(helper(id), helper(id + 2))
                await ending()

    shop.run(main)
    assert shop.jobs() == [20, 21, 22, 23]


@on("postgres-same", "sqlite-same")
def test_a_child_sends_at_once_from_the_moment_that_commit_or_rollback_begins(shop):
    with ThreadPoolExecutor(1) as pool, Session(shop.engine) as session:
        for id, ending in ((10, "rollback"), (20, "commit")):
            session.execute(insert(id))
            child = partial(pool.submit, copy_context().run, shop.receipt.dispatch)
            child(id).result()
            event.listen(session.connection(), ending, lambda _, c=child, n=id: c(n + 1).result())
            getattr(session, ending)()
            session.add(Order(id=id + 2))  # the session's next transaction is not the child's
            child(id + 2).result()
            session.rollback()
    assert shop.jobs() == [11, 12, 20, 21, 22]


@on("postgres-same")
def test_no_job_is_lost_by_threads_that_dispatch_while_their_parent_commits(shop):
    ids, committed = itertools.count(), threading.Event()

    def child():
        while not committed.is_set():
            shop.receipt.dispatch(next(ids))

    with ThreadPoolExecutor(2) as pool:
        for order in range(10):
            committed.clear()
            with Session(shop.engine) as session, session.begin():
                children = [pool.submit(copy_context().run, child) for _ in range(2)]
                session.execute(insert(order))
            committed.set()
            assert [each.result() for each in children] == [None, None]
    assert shop.jobs() == list(range(next(ids)))


@anywhere
def test_a_child_s_own_transaction_wins_and_then_the_nearest_parent_s(shop):
    async def main(engine):
        async def child():
            async with AsyncSession(engine) as own:
                own.add(Order(id=1))
                await shop.receipt.adispatch(1)
                await asyncio.create_task(grandchild())
                await own.commit()
            await shop.receipt.adispatch(3)

        async def grandchild():
            await shop.receipt.adispatch(2)

        async with AsyncSession(engine) as session:
            await session.begin()
            await asyncio.create_task(child())
            await session.rollback()

    shop.run(main)
    assert shop.jobs() == [1, 2]


@anywhere
def test_a_child_s_job_is_dropped_only_by_a_savepoint_that_it_was_started_in(shop):
    with ThreadPoolExecutor(1) as pool, Session(shop.engine) as session, session.begin():
        session.execute(insert(1))
        before = copy_context()
        with session.begin_nested() as savepoint:
            session.execute(insert(2))
            pool.submit(before.run, shop.receipt.dispatch, 1).result()
            pool.submit(copy_context().run, shop.receipt.dispatch, 2).result()
            savepoint.rollback()
    assert shop.jobs() == shop.orders() == [1]


@on("sqlite-same")
def test_waiting_for_the_result_of_a_held_job_raises(shop):
    @queuekit.job(keep_result=60)
    def total() -> int:
        return 1

    async def child():
        await (await total.adispatch()).aresult()

    with Session(shop.engine) as session, session.begin():
        waits = [
            total.dispatch().result,
            queuekit.chain(total.bind(), total.bind()).dispatch().result,
            queuekit.chain(queuekit.batch([total.bind()]), total.bind()).dispatch().result,
            lambda: asyncio.run(child()),
        ]
        for wait in waits:
            with pytest.raises(queuekit.QueueError, match="held until its transaction commits"):
                wait()


@anywhere
def test_a_task_joins_what_a_thread_or_a_finished_child_began_on_its_session(shop):
    async def main(engine):
        for id, end in enumerate(("commit", "rollback")):
            with Session(shop.engine) as session:
                await asyncio.to_thread(session.execute, insert(id))
                await shop.receipt.adispatch(id)
                getattr(session, end)()
            async with AsyncSession(engine) as session:
                await asyncio.wait_for(asyncio.create_task(session.execute(insert(id + 2))), 60)
                await shop.receipt.adispatch(id + 2)
                await getattr(session, end)()

    shop.run(main)
    assert shop.jobs() == shop.orders() == [0, 2]


@on("sqlite-redis")
def test_a_task_stays_out_of_a_session_that_it_gave_to_a_running_child(shop):
    async def main():
        written, dispatched = asyncio.Event(), asyncio.Event()

        async def work(session):
            with session:
                session.add(Order(id=1))
                written.set()
                await dispatched.wait()

        child = asyncio.create_task(work(Session(shop.engine)))
        await written.wait()
        await shop.receipt.adispatch(2)
        dispatched.set()
        await child

    asyncio.run(main())
    assert shop.jobs() == [2]
