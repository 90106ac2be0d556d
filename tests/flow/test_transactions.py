"""Keys in the transactions of SQLAlchemy and Django."""

from contextlib import contextmanager, suppress
from functools import partial

import pytest
from django.db import transaction
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import queuekit
from queuekit.dispatch import sender
from tests.support import wait_until
from tests.transactions.programs import Undo
from tests.transactions.shop import each_database, insert, on
from tests.transactions.test_django import django, execute  # noqa: F401

set_ups = on(
    *("postgres-same", "mariadb-same", "sqlite-same"),
    *("postgres-redis", "mariadb-other", "sqlite-bare"),
)


@queuekit.job(name="once", unique=True)
def once(order: int) -> None: ...


@queuekit.job(name="latest", debounce=3600, unique="all")
def latest(order: int) -> None: ...


@contextmanager
def with_sqlalchemy(shop, isolation=None):
    engine = shop.connect(isolation_level=isolation) if isolation else shop.engine
    with Session(engine) as session, session.begin():
        yield session.execute


@contextmanager
def with_django(shop, isolation=None):
    if isolation and shop.database == "mariadb":
        execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
    with transaction.atomic():
        if isolation and shop.database == "postgres":
            execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        yield execute


@pytest.fixture(params=[with_sqlalchemy, with_django])
def begin(request, shop):
    return partial(request.param, shop)


@set_ups
def test_a_key_is_taken_only_by_a_commit(shop, begin):
    with suppress(Undo), begin() as run:
        run(insert(1))
        undone = [once.dispatch(1), latest.dispatch(1)]
        raise Undo
    with begin() as run:
        run(insert(1))
        handles = [once.dispatch(1), once.dispatch(1), latest.dispatch(2), latest.dispatch(3)]
        assert [handle.duplicate for handle in handles] == [None] * 4
    assert (shop.jobs(), shop.stored(state="delayed"), shop.orders()) == ([1], [3], [1])
    assert [handle.duplicate for handle in undone] == [None, None]
    assert [handle.duplicate for handle in handles] == [False, True, False, True]
    assert (handles[1].id, handles[3].id) == (handles[0].id, handles[2].id)

    with suppress(Undo), begin() as run:
        run(insert(2))
        latest.dispatch(4)
        raise Undo
    assert (shop.jobs(), shop.stored(state="delayed")) == ([1], [3])
    wait_until(lambda: not shop.outbox())


@on("postgres-same", "mariadb-same", "postgres-redis")
@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_twin_stored_after_the_snapshot_does_not_abort_the_transaction(shop, begin, isolation):
    once.dispatch(0)
    with begin(isolation) as run:
        run(insert(1))
        run(text("SELECT count(*) FROM orders"))
        mine = [once.dispatch(1), latest.dispatch(1)]
        theirs = [job.options(after_commit=False).dispatch(1) for job in (once, latest)]
    assert (shop.orders(), shop.jobs(), shop.stored(state="delayed")) == ([1], [0, 1], [1])
    assert [(each.id, each.duplicate) for each in mine] == [(each.id, True) for each in theirs]


@each_database
def test_an_async_session_is_answered_after_its_commit(shop):
    async def main(engine):
        async with AsyncSession(engine) as session, session.begin():
            await session.execute(insert(1))
            handles = [await once.adispatch(1) for _ in range(2)]
            assert [handle.duplicate for handle in handles] == [None, None]
        return handles

    first, twin = shop.run(main)
    assert shop.jobs() == [1]
    assert (first.duplicate, twin.duplicate, twin.id) == (False, True, first.id)


@each_database
def test_jobs_with_and_without_keys_keep_their_order(shop):
    with with_sqlalchemy(shop) as run:
        run(insert(1))
        for order, job in enumerate([shop.receipt, once, shop.receipt, once, shop.receipt]):
            job.dispatch(order)
    sender.flush()
    assert shop.stored() == [0, 1, 2, 3, 4]


@on("postgres-same", "mariadb-same", "sqlite-same", "postgres-redis")
def test_a_worker_takes_the_keys_of_a_producer_that_died(shop, make_app, install, monkeypatch):
    env = shop.env | {"QUEUE_VISIBILITY_TIMEOUT_SECONDS": "1"}
    if "REDIS_URL" not in env and "REDIS_HOST" not in env:
        env["QUEUE_OUTBOX"] = "false"  # which keys do without
    app = make_app(env)
    jobs = install(app)
    monkeypatch.setattr("queuekit.dispatch.after_commit.submit", lambda *load: None)
    with with_sqlalchemy(shop) as run:
        run(insert(1))
        queuekit.dispatch_many(jobs.unique.bind("a", n) for n in range(3))
        debounced = queuekit.dispatch_many(jobs.debounced.bind("b", n) for n in range(3))
    assert app.counts() == (0, 0, 0, 0)
    app.drain()
    assert [(each["key"], each["n"]) for each in app.records(event="start")] == [("a", 0)]
    assert app.counts() == (0, 1, 0, 0)
    assert b'"n":2' in app.job(debounced[0].id).payload
