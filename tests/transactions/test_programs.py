"""Whatever a program does, the jobs are those of the rows that the database kept."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import queuekit
from tests.transactions.programs import from_anywhere, programs, run_on_sqlalchemy
from tests.transactions.shop import everywhere, on

# After a swallowed error, PostgreSQL refuses to release a savepoint.
pytestmark = pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning")


def check(shop):
    orders = shop.orders()
    assert shop.jobs() == orders
    assert len(orders) > 20
    assert shop.outbox() == 0


@everywhere
def test_sessions_and_connections(shop, request):
    for number, program in enumerate(programs(request.node.name, 100)):
        subject = Session(shop.engine) if number % 2 else shop.engine.connect()
        run_on_sqlalchemy(subject, program, shop.receipt.dispatch)
    check(shop)


@everywhere
def test_async_sessions(shop, request):
    async def main(engine):
        for program in programs(request.node.name, 40):
            async with AsyncSession(engine) as session:
                await session.run_sync(run_on_sqlalchemy, program, shop.receipt.dispatch)

    shop.run(main)
    check(shop)


@on("postgres-same", "postgres-redis", "postgres-bare")
def test_the_other_postgresql_drivers(shop, request):
    all_programs = programs(request.node.name, 60)
    engine = shop.connect(driver="postgresql+psycopg2")
    for program in all_programs[:30]:
        run_on_sqlalchemy(Session(engine), program, shop.receipt.dispatch)

    async def main(engine):
        for program in all_programs[30:]:
            connection = await engine.connect()
            await connection.run_sync(run_on_sqlalchemy, program, shop.receipt.dispatch)

    shop.run(main, "postgresql+psycopg")
    check(shop)


@on("postgres-same", "mariadb-redis", "sqlite-same")
def test_child_tasks_and_threads_that_carry_the_context(shop, request):
    all_programs = programs(request.node.name, 70)

    async def main(engine):
        for program in all_programs[40:]:
            async with AsyncSession(engine) as session:
                await session.run_sync(run_on_sqlalchemy, program, dispatch)

    with ThreadPoolExecutor(1) as pool:
        dispatch = from_anywhere(shop.receipt, pool)
        for number, program in enumerate(all_programs[:40]):
            subject = Session(shop.engine) if number % 2 else shop.engine.connect()
            run_on_sqlalchemy(subject, program, dispatch)
        shop.run(main)
    check(shop)


SHARED_SESSION = """
    import os, sys

    from sqlalchemy import create_engine, select
    from sqlalchemy.orm import scoped_session, sessionmaker

    import queuekit

    sys.path.append({repository!r})
    from tests.transactions.programs import programs, run_on_sqlalchemy
    from tests.transactions.shop import Order

    session = scoped_session(sessionmaker(create_engine({url!r})))
    PROGRAMS = programs("jobs", 80)

    @queuekit.job(name="receipt")
    def receipt(order: int): ...

    @queuekit.job(name="program", queue="programs", max_attempts=1)
    def program(number: int):
        session.scalars(select(Order).limit(1)).all()
        receipt.options(queue="after-a-read").dispatch(number)
        session.rollback()
        run_on_sqlalchemy(session(), PROGRAMS[number], receipt.dispatch, close=False)
        if number % 2:
            raise KeyError
"""


@on("postgres-same")
def test_a_sequence_of_jobs_on_one_runner_with_a_shared_session(shop, make_project, request):
    project = make_project(shop.env)
    places = {"repository": str(request.config.rootpath), "url": str(shop.engine.url)}
    project.write("jobs.py", SHARED_SESSION.format(**places))
    for number in range(80):
        queuekit.dispatch_by_name("program", {"number": number}, queue="programs")
    project.cli("work", "--queue", "programs", "--processes", 1, "--stop-when-empty")
    assert shop.stored(queue="after-a-read") == list(range(80))
    check(shop)
