import asyncio
from contextlib import closing

import psycopg
import psycopg2.extras
import pytest

import queuekit
from queuekit.settings.connections import configuration
from queuekit.testing import FakeQueue
from tests.transactions.shop import anywhere, on


@anywhere
def test_jobs_share_the_fate_of_a_bare_connection_s_transaction(shop):
    with psycopg.connect(shop.url, row_factory=psycopg.rows.dict_row) as connection:
        receipt = shop.receipt.options(transaction=connection)
        with connection.transaction():
            queuekit.dispatch_many(map(receipt.bind, (1, 2)))
            with connection.transaction(force_rollback=True):
                receipt.dispatch(3)
            assert shop.jobs() == []
        receipt.dispatch(4)
        connection.rollback()
    with closing(psycopg2.connect(shop.url, cursor_factory=psycopg2.extras.RealDictCursor)) as old:
        shop.receipt.options(transaction=old).dispatch(5)
        old.commit()
    assert shop.jobs() == [1, 2, 5]


@anywhere
def test_an_async_connection(shop):
    async def main():
        async with await psycopg.AsyncConnection.connect(shop.url) as connection:
            receipt = shop.receipt.options(transaction=connection)
            await receipt.adispatch(1)
            await connection.rollback()
            await queuekit.adispatch_many(map(receipt.bind, (2, 3)))
            with pytest.raises(queuekit.InvalidJob, match="use adispatch"):
                receipt.dispatch(4)

    asyncio.run(main())
    assert shop.jobs() == [2, 3]


@anywhere
def test_a_fake_queue_stores_the_jobs_at_once(shop):
    with psycopg.connect(shop.url) as connection, FakeQueue() as queue:
        shop.receipt.options(transaction=connection).dispatch(1)
        queue.assert_dispatched(shop.receipt.bind(1))
    assert shop.jobs() == []


@on("postgres-redis")
def test_jobs_for_another_store_are_left_to_the_workers(shop):
    with psycopg.connect(shop.url) as connection:
        handle = shop.receipt.options(transaction=connection).dispatch(1)
    assert [job.state for job in configuration().outbox().backend.find([handle.id])] == ["ready"]


@on("postgres-bare")
def test_it_is_refused_where_nothing_could_follow_the_commit(shop):
    with psycopg.connect(shop.url) as connection:
        with pytest.raises(queuekit.InvalidJob, match="neither the queue"):
            shop.receipt.options(transaction=connection).dispatch(1)
        assert shop.jobs() == []
