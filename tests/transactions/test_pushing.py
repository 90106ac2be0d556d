"""The push of outbox rows that follows a commit, when the store is slow or down."""

import threading
import time

import pytest
from sqlalchemy import event

import queuekit
from queuekit.dispatch import outbox_rows, outbox_upkeep, placement, sender
from queuekit.settings import backends
from queuekit.settings.connections import configuration
from queuekit.transactions import databases
from tests.servers import Proxy
from tests.support import wait_until
from tests.transactions.shop import insert


@pytest.fixture
def flaky(open_shop, monkeypatch):
    """Makes a shop whose store is down until `store.up` is set."""
    installed = backends.installed() | {"flaky": "tests.dispatch.in_process:FlakyBackend"}
    monkeypatch.setattr(backends, "installed", lambda: installed)

    def make(**settings):
        shop = open_shop("sqlite", connection="flaky", **settings)
        store = configuration().connection().backend
        store.up, store.threads = False, []

        def before(number):
            store.threads.append(threading.current_thread())
            if not store.up:
                raise queuekit.ConnectionFailed("The store is down.")

        store.before = before
        return shop, store

    return make


def order(shop, id):
    with shop.engine.begin() as connection:
        connection.execute(insert(id))
        return shop.receipt.dispatch(id)


def test_a_failed_push_is_retried_and_costs_one_commit_its_wait(flaky, caplog):
    shop, store = flaky()
    for id in range(3):
        order(shop, id)
    assert store.threads.count(threading.current_thread()) == 1
    assert shop.outbox() == 3
    assert "wait in the outbox" in caplog.text
    store.up = True
    wait_until(lambda: shop.stored() == [0, 1, 2] and shop.outbox() == 0)
    sender.flush()
    order(shop, 3)
    assert store.threads[-1] is threading.current_thread()


def test_a_refused_job_holds_up_no_other(flaky, monkeypatch):
    shop, store = flaky()
    store.up, push = True, store.push

    def refusing(jobs):
        if any(b"13" in each.payload for each in jobs):
            raise queuekit.WriteRefused("Too large.")
        return push(jobs)

    monkeypatch.setattr(store, "push", refusing)
    with shop.engine.begin() as connection:
        connection.execute(insert(1))
        _, refused, _ = [shop.receipt.dispatch(id) for id in (1, 13, 2)]
    order(shop, 3)
    assert shop.stored() == [1, 2, 3]
    wait_until(lambda: shop.outbox() == 1)
    assert configuration().outbox().backend.find([refused.id])


def test_rows_name_their_destination_and_are_held_for_their_producer(flaky):
    shop, _ = flaky()
    handle = order(shop, 1)
    (row,) = configuration().outbox().backend.find([handle.id])
    assert (row.queue, row.state) == (outbox_rows.OUTBOX + "flaky", "delayed")


def test_no_push_starts_late_in_the_hold_and_unrelayed_rows_are_reported(
    flaky, monkeypatch, caplog
):
    monkeypatch.setattr(outbox_rows, "LONGEST_HOLD", 0.05)
    monkeypatch.setattr(outbox_upkeep, "LOOK_SECONDS", 0.02)
    shop, store = flaky()
    store.up = True
    deadline = []

    @event.listens_for(shop.engine, "commit")
    def slow(connection):
        deadline.append(time.monotonic() + 0.05)
        wait_until(lambda: time.monotonic() > deadline[0])

    order(shop, 1)
    wait_until(lambda: "overdue in the outbox" in caplog.text)
    assert "queuekit work" in caplog.text
    assert (shop.jobs(), shop.outbox()) == ([], 1)


def test_a_queue_database_that_is_down_at_first_use_leaves_the_outbox_working(
    open_shop, shared_server, monkeypatch
):
    monkeypatch.setattr(placement, "_PROBE_SECONDS", 0.05)
    shop = open_shop("postgres", "other")
    with Proxy(shared_server("postgres")) as proxy:
        queuekit.configure(database_jobs_url=proxy.reroute(shop.env["DATABASE_JOBS_URL"]))
        proxy.refuse()
        order(shop, 1)
        order(shop, 2)
        assert shop.outbox() == 2
        proxy.heal()
        wait_until(lambda: shop.stored() == [1, 2] and not databases.unreachable)
        sender.flush()


def test_failover_writes_for_its_first_connection(open_shop):
    shop = open_shop("sqlite", "redis", connection="failover", failover="redis,database")
    order(shop, 1)
    assert (shop.jobs(), shop.stored("redis"), shop.outbox()) == ([1], [1], 0)


def test_failover_does_not_take_the_outbox_s_own_row_for_a_push(flaky):
    shop, _ = flaky()
    queuekit.configure(connection="failover", failover="flaky,database")

    def refuse(number):
        raise queuekit.ConnectionFailed("The store is down.")

    configuration().connection("flaky").backend.before = refuse
    order(shop, 1)
    sender.flush()
    assert shop.outbox() == 1


def test_a_wrong_setting_is_reported_by_the_dispatch(open_shop):
    shop = open_shop("sqlite", connection="redis")
    with shop.engine.begin(), pytest.raises(queuekit.ConfigError, match="REDIS_URL"):
        shop.receipt.dispatch(1)
