"""Jobs that wait in their own store for a commit, because there is no outbox."""

import asyncio
import threading
from contextlib import contextmanager, suppress

import pytest
from django.db import transaction
from sqlalchemy import event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import queuekit
from queuekit import ConnectionFailed, batch, chain
from queuekit.dispatch import relay, sender
from queuekit.settings.connections import configuration
from tests.servers import Proxy
from tests.support import wait_until
from tests.transactions.shop import Order, insert, on
from tests.transactions.test_django import django, execute  # noqa: F401

pytestmark = on("postgres-bare")


@contextmanager
def with_sqlalchemy(shop):
    with Session(shop.engine) as session, session.begin():
        yield lambda statement: session.connection().exec_driver_sql(str(statement))


@contextmanager
def with_django(shop):
    with transaction.atomic():
        yield execute


@pytest.fixture(params=[with_sqlalchemy, with_django])
def begin(request, shop):
    return lambda: request.param(shop)


@pytest.fixture
def redis(shop, shared_server):
    """A proxy through which the shop reaches its queue."""
    with Proxy(shared_server("redis")) as proxy:
        queuekit.configure(redis_url=proxy.reroute(shop.env["REDIS_URL"]))
        yield proxy
        proxy.heal()
        sender.flush()


def counts(connection=None):
    sender.flush()
    found = configuration().connection(connection).backend.counts()
    return {queue: (each.ready, each.delayed, each.waiting) for queue, each in found.items()}


def dispatch_all_kinds(shop):
    """Five jobs that are ready after the commit, one that is delayed, and two that wait."""
    receipt = shop.receipt
    receipt.dispatch(1)
    receipt.options(delay=600).dispatch(2)
    chain(receipt.bind(3), receipt.options(queue="mail").bind(4)).dispatch()
    batch([receipt.bind(id) for id in (5, 6, 7)], then=receipt.bind(8)).dispatch()


def refuse_the_commit(run):
    run("CREATE TEMP TABLE lines (id int PRIMARY KEY, up int REFERENCES lines INITIALLY DEFERRED)")
    run("INSERT INTO lines VALUES (1, 404)")


def test_jobs_wait_in_the_store_until_the_commit(shop):
    seen = []
    event.listen(shop.engine, "commit", lambda _: seen.append(counts()))
    with with_sqlalchemy(shop) as run:
        run(insert(1))
        dispatch_all_kinds(shop)
        assert counts() == {}
    assert seen == [{"default": (0, 0, 7), "mail": (0, 0, 1), "@side:default": (0, 0, 1)}]
    assert (shop.jobs(), shop.stored(state="delayed")) == ([1, 3, 5, 6, 7], [2])


def test_a_refused_commit_removes_every_kind_of_job(shop, begin, caplog):
    with pytest.raises(Exception, match="foreign key"), begin() as run:
        refuse_the_commit(run)
        dispatch_all_kinds(shop)
        batch(shop.receipt.bind(id) for id in range(1200)).dispatch()
    assert (counts(), caplog.text) == ({}, "")


def test_nothing_commits_while_the_store_is_down(shop, begin, redis):
    redis.refuse()
    with pytest.raises(ConnectionFailed, match="rolled back"), begin() as run:
        run(insert(1))
        shop.receipt.dispatch(1)
    redis.heal()
    with begin() as run:
        run(insert(2))
        shop.receipt.dispatch(2)
    assert shop.jobs() == shop.orders() == [2]


def test_a_push_whose_reply_is_lost_is_removed_again(shop, redis):
    shop.order(1)
    redis.drop_replies(close=True)
    with pytest.raises(ConnectionFailed, match="rolled back"):
        shop.order(2)
    redis.heal()
    assert (counts(), shop.orders()) == ({"default": (1, 0, 0)}, [1])


def test_the_release_goes_on_in_the_background(shop, redis, caplog):
    event.listen(shop.engine, "commit", lambda _: redis.refuse(), once=True)
    shop.order(1)
    assert "releases them once it is back" in caplog.text
    redis.heal()
    wait_until(lambda: shop.stored() == [1])


def test_jobs_that_are_not_released_by_the_exit_are_named(shop, redis, caplog):
    event.listen(shop.engine, "commit", lambda _: redis.refuse(), once=True)
    handle = shop.order(1)
    sender.flush()
    assert handle.id in caplog.text and "has committed" in caplog.text
    redis.heal()
    assert handle.info().waits_for == "its transaction to commit"


def test_a_late_release_revives_a_job_that_has_failed(shop):
    queuekit.configure(visibility_timeout_seconds=1)
    with shop.engine.begin() as connection:
        handle = shop.receipt.dispatch(1)
        event.listen(
            connection, "commit", lambda _: wait_until(lambda: handle.status() == "failed")
        )
    assert handle.status() == "ready"


def test_a_commit_without_a_reply_leaves_its_jobs_waiting(shop, shared_server, caplog):
    with Proxy(shared_server("postgres")) as proxy:
        engine = shop.connect(connect_args={"port": proxy.port})
        with engine.connect() as connection:
            connection.execute(insert(1))
            handle = shop.receipt.dispatch(1)
            proxy.drop_replies(b"COMMIT", close=True)
            with pytest.raises(DBAPIError):
                connection.commit()
    assert (shop.orders(), counts()) == ([1], {"default": (0, 0, 1)})
    assert "unknown whether a transaction has committed" in caplog.text
    assert handle.id in caplog.text


def test_a_commit_listener_s_job_is_stored_before_the_commit(shop):
    seen = []
    event.listen(shop.engine, "commit", lambda _: shop.receipt.dispatch(2))
    event.listen(shop.engine, "commit", lambda _: seen.append(counts()))
    shop.order(1)
    assert (seen, shop.jobs()) == ([{"default": (0, 0, 2)}], [1, 2])


def test_an_async_commit_that_is_cancelled_during_the_push_leaves_no_job(shop, monkeypatch):
    store, cancelled = configuration().connection().backend, threading.Event()
    push = store.push

    async def main(engine):
        async def place():
            async with AsyncSession(engine) as session, session.begin():
                session.add(Order(id=1))
                await shop.receipt.adispatch(1)

        def slow_push(jobs):
            loop.call_soon_threadsafe(task.cancel)  # The loop must be free to do this.
            assert cancelled.wait(30)
            return push(jobs)

        monkeypatch.setattr(store, "push", slow_push)
        loop, task = asyncio.get_running_loop(), asyncio.create_task(place())
        with pytest.raises(asyncio.CancelledError):
            await task
        cancelled.set()

    shop.run(main)
    assert (counts(), shop.orders()) == ({}, [])


@pytest.mark.parametrize("fallback", ["database", "spare"])
@pytest.mark.parametrize("fault", ["refuse", "lose the reply"])
def test_a_failover_connection_takes_the_jobs(shop, redis, fallback, fault):
    spare = {"queue_spare_connection": "database", "database_spare_url": shop.url_of("spare")}
    queuekit.configure(connection="failover", failover=f"redis,{fallback}", **spare)
    configuration().connection("redis").backend.survey()
    shop.receipt.options(queue="warm").dispatch(0)
    redis.refuse() if fault == "refuse" else redis.drop_replies(close=True)
    with with_sqlalchemy(shop) as run:
        run(insert(1))
        dispatch_all_kinds(shop)
    with suppress(DBAPIError), with_sqlalchemy(shop) as run:
        refuse_the_commit(run)
        dispatch_all_kinds(shop)
    redis.heal()
    sender.flush()
    relay.deliver(configuration().connection(fallback), "@outbox:redis", 30)
    assert (shop.orders(), counts(fallback)) == ([1], {})
    assert counts() == {
        "warm": (1, 0, 0),
        "default": (2, 1, 4),
        "mail": (0, 0, 1),
        "@side:default": (1, 0, 0),
    }
