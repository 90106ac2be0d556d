import asyncio
import importlib.util
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from types import SimpleNamespace

import pymysql
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.apps import apps
from django.conf import UserSettingsHolder, global_settings, settings
from django.core.handlers.base import BaseHandler
from django.db import DatabaseError, IntegrityError, connections, transaction
from django.test import testcases
from sqlalchemy import make_url

import queuekit
from tests.transactions.programs import Undo, from_anywhere, programs
from tests.transactions.shop import anywhere, each_database, everywhere, insert, on

ENGINES = {"postgres": "postgresql", "mariadb": "mysql", "sqlite": "sqlite3"}


@pytest.fixture(autouse=True)
def django(shop, monkeypatch):
    """Django's settings, for one test, with the shop's database as the default one."""
    if "MySQLdb" not in sys.modules and not importlib.util.find_spec("MySQLdb"):
        monkeypatch.setitem(sys.modules, "MySQLdb", pymysql)

    monkeypatch.setattr(apps, "ready", True)

    def database(role):
        url = make_url(shop.url_of(role))
        parts = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
        options = {"transaction_mode": "IMMEDIATE"} if shop.database == "sqlite" else {}
        return {"ENGINE": f"django.db.backends.{ENGINES[shop.database]}", "OPTIONS": options} | {
            key: value for key, value in parts.items() if value
        }

    unset, settings._wrapped = settings._wrapped, UserSettingsHolder(global_settings)
    settings.DATABASES = {"default": database("shop"), "other": database("elsewhere")}
    yield
    for connection in connections.all(initialized_only=True):
        connection.close()
        del connections[connection.alias]
    vars(connections).pop("settings", None)
    connections._settings, settings._wrapped = None, unset


def execute(statement, alias="default"):
    with connections[alias].cursor() as cursor:
        cursor.execute(str(statement))


def order(shop, id):
    execute(insert(id))
    return shop.receipt.dispatch(id)


def run(shop, steps):
    for kind, detail in steps:
        with suppress(Undo, DatabaseError):
            if kind == "savepoint":
                with transaction.atomic():
                    run(shop, detail[0])
                    if not detail[1]:
                        raise Undo
            elif kind == "read":
                execute("SELECT 1 FROM orders")
            elif kind == "error":
                execute(insert("NULL, 1"))
            elif kind == "order":
                order(shop, detail)
            else:
                by_hand = transaction.savepoint()
                order(shop, detail)
                (transaction.savepoint_commit if detail % 3 else transaction.savepoint_rollback)(
                    by_hand
                )


@everywhere
def test_random_programs(shop, request):
    for explicit, steps, ending in programs(request.node.name, 60):
        if explicit or shop.database == "sqlite":  # there, atomic needs autocommit
            with suppress(Undo), transaction.atomic():
                run(shop, steps)
                if ending == "rollback":
                    raise Undo
                if ending == "close":
                    transaction.set_rollback(True)
        else:
            transaction.set_autocommit(False)
            run(shop, steps)
            # An atomic block that fails to begin leaves Django believing that it is open.
            with suppress(transaction.TransactionManagementError):
                getattr(connections["default"], ending)()
            connections["default"].close()
            del connections["default"]
    assert shop.jobs() == shop.orders()
    assert len(shop.orders()) > 20
    assert shop.outbox() == 0


@on("postgres-same", "sqlite-same")
def test_random_programs_with_child_tasks_and_threads(shop, request):
    with ThreadPoolExecutor(1) as pool:
        anyhow = SimpleNamespace(
            receipt=SimpleNamespace(dispatch=from_anywhere(shop.receipt, pool))
        )
        for _, steps, ending in programs(request.node.name, 60):
            with transaction.atomic():
                run(anyhow, steps)
                if ending != "commit":
                    transaction.set_rollback(True)
    assert shop.jobs() == shop.orders()
    assert len(shop.orders()) > 20


@anywhere
def test_a_thread_joins_the_block_that_it_was_started_in_and_no_later_one(shop):
    def own_block():
        with transaction.atomic():
            shop.receipt.dispatch(2)
        connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            context = copy_context()
            pool.submit(context.run, shop.receipt.dispatch, 1).result()
            pool.submit(context.run, own_block).result()
            transaction.set_rollback(True)
        with transaction.atomic():
            pool.submit(context.run, shop.receipt.dispatch, 3).result()
            transaction.set_rollback(True)
    assert shop.jobs() == [2, 3]


@each_database
def test_a_dispatch_outside_a_transaction_is_sent_at_once(shop):
    order(shop, 1)
    with transaction.atomic():
        transaction.on_commit(lambda: shop.receipt.dispatch(2))
    shop.receipt.options(transaction="default").dispatch(3)
    assert shop.stored() == [1, 2, 3]


@on("postgres-same", "mariadb-same")
def test_with_autocommit_off_in_the_settings_only_a_write_makes_it_join(shop, caplog):
    settings.DATABASES["default"]["AUTOCOMMIT"] = False
    execute("SELECT 1 FROM orders")
    shop.receipt.dispatch(1)
    order(shop, 2)
    assert shop.stored() == [1]
    transaction.commit()
    shop.receipt.dispatch(3)
    dropped = order(shop, 4)
    connections["default"].close()
    assert shop.jobs() == [1, 2, 3]
    assert dropped.id in caplog.text


@on("mariadb-same", "sqlite-same")
def test_turning_autocommit_back_on_commits_the_jobs_with_the_rows(shop):
    transaction.set_autocommit(False)
    order(shop, 1)
    transaction.set_autocommit(True)
    assert shop.jobs() == shop.orders() == [1]


@anywhere
def test_atomic_requests_on_two_databases(shop):
    for database in settings.DATABASES.values():
        database["ATOMIC_REQUESTS"] = True

    def view(id):
        order(shop, id)
        assert id not in shop.stored()
        if id == 2:
            raise Undo

    for id in (1, 2):
        with suppress(Undo):
            BaseHandler().make_view_atomic(view)(id)
    assert shop.jobs() == shop.orders() == [1]


@anywhere
def test_the_innermost_block_wins_unless_an_alias_is_named(shop):
    with transaction.atomic(), transaction.atomic("other"):
        shop.receipt.dispatch(1)
        shop.receipt.options(transaction="default").dispatch(2)
        with transaction.atomic():
            shop.receipt.dispatch(3)
        with shop.engine.begin() as inner:
            shop.receipt.dispatch(4)
            inner.rollback()
        with pytest.raises(queuekit.InvalidJob, match="Did you mean other"):
            shop.receipt.options(transaction="othr").dispatch(5)
        transaction.set_rollback(True, "other")
    with transaction.atomic("other"):
        shop.receipt.dispatch(6)
    assert shop.jobs() == [2, 3, 6]


@on("postgres-same", "postgres-redis", "postgres-bare")
def test_a_refused_commit_leaves_no_job(shop):
    execute("CREATE TEMPORARY TABLE lines (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    with pytest.raises(IntegrityError), transaction.atomic():
        order(shop, 1)
        execute("INSERT INTO lines VALUES (1), (1)")
    with transaction.atomic():
        order(shop, 2)
    assert shop.jobs() == shop.orders() == [2]


@each_database
def test_a_failed_insert_fails_the_commit_and_leaves_the_connection_usable(shop):
    queuekit.configure(auto_migrate=False)
    with pytest.raises(queuekit.ConfigError, match="queuekit migrate"), transaction.atomic():
        order(shop, 1)
    execute(insert(2))
    assert shop.orders() == [2]


@on("postgres-bare", "postgres-sync")
def test_another_hook_s_error_loses_no_job(shop):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        order(shop, 1)
    assert shop.ran == [(1, True)] or shop.jobs() == [1]


@on("postgres-same", "postgres-redis")
def test_an_async_view(shop):
    @sync_to_async
    def place(id):
        try:
            with transaction.atomic():
                order(shop, id)
                transaction.set_rollback(id % 2 == 0)
        finally:
            connections["default"].close()
            del connections["default"]

    async def view():
        await asyncio.gather(*map(place, range(4)), shop.receipt.adispatch(9))

    asyncio.run(view())
    assert shop.jobs() == [1, 3, 9]


@on("postgres-same", "postgres-redis", "sqlite-same")
def test_async_code_inside_atomic_joins_it_in_order(shop):
    async def in_a_task(id):
        await shop.receipt.options(transaction="default").adispatch(id)

    async def notify(id):
        await shop.receipt.adispatch(id)
        await sync_to_async(order)(shop, id + 1)
        await asyncio.gather(in_a_task(id + 2))

    for id in (10, 20):
        with transaction.atomic():
            async_to_sync(notify)(id)
            assert shop.database == "sqlite" or not shop.jobs()
            transaction.set_rollback(id == 10)
    assert shop.jobs() == shop.stored() == [20, 21, 22]


@anywhere
def test_async_code_s_job_is_dropped_by_its_own_savepoint_and_no_other_task_s(shop):
    inside, dispatched = threading.Event(), threading.Event()

    def undone():
        with transaction.atomic():
            inside.set()
            assert dispatched.wait(60)
            transaction.set_rollback(True)

    async def main():
        other = asyncio.create_task(sync_to_async(undone)())
        await asyncio.to_thread(inside.wait, 60)
        await shop.receipt.adispatch(1)
        dispatched.set()
        await other
        own = await sync_to_async(transaction.savepoint)()
        await shop.receipt.adispatch(2)
        await sync_to_async(transaction.savepoint_rollback)(own)

    with transaction.atomic():
        async_to_sync(main)()
        assert shop.jobs() == []
    assert shop.jobs() == [1]


@anywhere
def test_a_task_that_outlives_the_block_keeps_its_job(shop):
    tasks, ended = [], asyncio.Event()

    async def later():
        await ended.wait()
        await shop.receipt.adispatch(2)

    async def start():
        await shop.receipt.adispatch(1)
        tasks.append(asyncio.create_task(later()))

    def view():
        with transaction.atomic():
            async_to_sync(start)()
            transaction.set_rollback(True)
        connections["default"].close()
        del connections["default"]

    async def server():
        await sync_to_async(view)()
        ended.set()
        await tasks[0]

    asyncio.run(server())
    assert shop.jobs() == [2]


@on("postgres-same", "postgres-redis", "sqlite-sync")
def test_a_test_case_delivers_what_it_captures(shop):
    with transaction.atomic():
        connections["default"].atomic_blocks[-1]._from_testcase = True
        shop.receipt.dispatch(1)
        with testcases.TestCase.captureOnCommitCallbacks(execute=True) as callbacks:
            shop.receipt.dispatch(2)
            with suppress(Undo), transaction.atomic():
                shop.receipt.dispatch(3)
                raise Undo
        transaction.set_rollback(True)
    assert len(callbacks) == 1
    assert ([id for id, _ in shop.ran] or shop.jobs()) == [2]
