"""Whatever a program does, the jobs are those of the rows that the database kept."""

import pytest
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from tests.transactions.programs import programs, run_on_sqlalchemy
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


@on("postgres-same", "postgres-redis", "postgres-memory")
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
