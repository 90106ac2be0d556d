"""What one job leaves open never reaches the next."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import Context, copy_context
from functools import partial

import pytest
from asgiref.sync import sync_to_async
from django.db import connections, transaction
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import queuekit
from queuekit import execution
from queuekit.contracts import Reserved
from queuekit.contracts.retry import Rules
from queuekit.execution.in_process import InProcess
from queuekit.jobs.handler import handlers
from queuekit.lifecycle.settler import Settler
from queuekit.testing import FakeQueue, MemoryBackend
from tests.transactions.programs import Undo
from tests.transactions.shop import Order, anywhere, insert, on
from tests.transactions.test_django import django, execute  # noqa: F401


class Runner(InProcess):
    """Runs jobs in this process, and treats their transactions as a runner does."""

    owns_process = True

    def __init__(self):
        super().__init__(None, Rules(), Settler(MemoryBackend()))

    def new_context(self):
        return Context()


def reserved(function):
    handlers.pop(name := function.__name__, None)
    queuekit.job(name=name)(function)
    return Reserved("a" * 32, "default", "", name, b"{}", "")


def run(function):
    return execution.finish(Runner().run(reserved(function), blocking=True))


async def arun(function):
    return await Runner().run(reserved(function), blocking=False)


def nothing(): ...


def is_failed_for_holding(result):
    error = result.outcome.attempts.error
    return result.ending == "failed" and "without committing" in error and __file__ in error


@pytest.fixture
def session(shop):
    session = scoped_session(sessionmaker(shop.engine))
    yield session
    session.remove()


FLASK = """
    import os

    from flask import Flask
    from flask_sqlalchemy import SQLAlchemy

    import queuekit

    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = os.environ["DATABASE_URL"]
    db = SQLAlchemy(app)
    app.app_context().push()

    class Order(db.Model):
        __tablename__ = "orders"
        id = db.Column(db.Integer, primary_key=True)

    db.session.add(Order(id=100))

    @queuekit.job(name="receipt")
    def receipt(order: int):
        print("receipt for", order)

    @queuekit.job(max_attempts=1)
    def raises():
        db.session.add(Order(id=1))
        raise KeyError

    @queuekit.job
    def reads(first: int):
        assert Order.query.count() == 0
        for order in range(first, first + 50):
            receipt.dispatch(order)

    @queuekit.job
    def forgets():
        db.session.add(Order(id=2))
        receipt.dispatch(-1)
"""


@on("sqlite-redis")
def test_flask_sqlalchemy_with_a_context_pushed_at_import(shop, make_project):
    project = make_project(shop.env)
    project.write("jobs.py", FLASK)
    queuekit.dispatch_by_name("jobs.reads", {"first": 0})
    queuekit.dispatch_by_name("jobs.raises")
    queuekit.dispatch_by_name("jobs.reads", {"first": 50})
    forgets = queuekit.dispatch_by_name("jobs.forgets")
    queuekit.dispatch_by_name("jobs.reads", {"first": 100})
    done = project.cli("work", "--processes", 1, "--stop-when-empty")
    output = done.stdout + done.stderr
    assert output.count("receipt for") == 150
    assert output.count("left a transaction open") == 3
    assert "returned without committing" in output
    assert (forgets.status(), shop.orders()) == ("failed", [])


@anywhere
def test_each_way_to_leave_a_session_or_a_connection_open(shop, session, caplog):
    connection = shop.engine.connect()

    def flush_fails():
        session.add_all([Order(id=1), Order(id=1)])
        with suppress(IntegrityError):
            session.commit()

    leftovers = [
        lambda: session.add(Order(id=1)),
        lambda: session.execute(insert(1)),
        lambda: session.begin().__enter__(),
        lambda: session.begin_nested(),
        lambda: connection.execute(insert(1)),
        lambda: connection.begin().__enter__(),
        flush_fails,
    ]

    def reads():
        assert not session.scalars(select(Order)).all() + connection.scalars(select(Order)).all()
        shop.receipt.dispatch(len(shop.stored()))

    with connection:
        for number, leave in enumerate(leftovers, 1):

            def leaves():
                leave()  # noqa: B023

            assert run(leaves).ending == run(reads).ending == "succeeded"
            assert not (session().in_transaction() or connection.in_transaction())
            assert len(shop.stored()) == len(caplog.records) == number


@on("sqlite-same")
def test_a_job_that_returns_with_held_dispatches_fails_without_a_retry(shop, session):
    def forgets():
        own = Session(shop.engine)
        own.add(Order(id=1))
        shop.receipt.dispatch(1)
        del own
        gc.collect()

    def raises():
        session.add(Order(id=2))
        shop.receipt.dispatch(2)
        raise Undo

    def commits_in_middleware():
        session.add(Order(id=3))
        shop.receipt.dispatch(3)

    assert is_failed_for_holding(run(forgets))
    assert run(raises).ending == "retrying"

    @queuekit.middleware
    def commit(job):
        yield
        session.commit()

    assert run(commits_in_middleware).ending == "succeeded"
    assert shop.jobs() == shop.orders() == [3]


@on("sqlite-same")
def test_a_job_that_closes_its_session_without_a_commit_fails(shop):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = shop.url
    db = SQLAlchemy(app)

    def write(session):
        session.execute(insert(1))
        shop.receipt.dispatch(1)

    def in_a_context():
        with app.app_context():
            write(db.session)

    def in_a_session():
        with Session(shop.engine) as session:
            write(session)

    def on_a_connection():
        with shop.engine.connect() as connection:
            write(connection)

    def in_a_savepoint():
        with Session(shop.engine) as session:
            session.begin_nested()
            write(session)

    def while_handling_an_error():
        try:
            raise Undo
        except Undo:
            in_a_session()

    def goes_on_after_an_error():
        with suppress(Undo), app.app_context():
            write(db.session)
            raise Undo

    def rolls_back():
        with app.app_context():
            write(db.session)
            db.session.rollback()

    def in_the_middleware_s_context():
        write(db.session)

    for job in in_a_context, in_a_session, on_a_connection, in_a_savepoint, while_handling_an_error:
        assert is_failed_for_holding(run(job)), job
    assert run(goes_on_after_an_error).ending == run(rolls_back).ending == "succeeded"

    @queuekit.middleware
    def in_app_context(job):
        with app.app_context():
            yield

    assert is_failed_for_holding(run(in_the_middleware_s_context))
    assert shop.jobs() == shop.orders() == []
    with app.app_context():
        db.engine.dispose()


@on("sqlite-same")
def test_an_async_job_that_closes_without_a_commit_fails_unless_an_error_made_it(shop):
    @asynccontextmanager
    async def closed_by_hand(session):
        try:
            yield session
        finally:
            await session.close()

    async def main(engine):
        async def ending(opened, raises):
            async def job():
                with suppress(Undo):
                    async with opened() as session:
                        await session.execute(insert(1))
                        await shop.receipt.adispatch(1)
                        if raises:
                            raise Undo

            return await arun(job)

        new = partial(AsyncSession, engine)
        for opened in new, engine.connect, lambda: closed_by_hand(new()):
            assert is_failed_for_holding(await ending(opened, raises=False))
            assert (await ending(opened, raises=True)).ending == "succeeded"

    shop.run(main)
    assert shop.jobs() == shop.orders() == []


@anywhere
def test_async_jobs_and_their_threads(shop, session):
    async def main(engine):
        shared = AsyncSession(engine)

        async def forgets():
            await shared.execute(insert(1))
            await shop.receipt.adispatch(1)

        async def forgets_in_a_thread():
            def work():
                session.execute(insert(1))
                shop.receipt.dispatch(1)

            await asyncio.to_thread(work)

        assert is_failed_for_holding(await arun(forgets))
        assert is_failed_for_holding(await arun(forgets_in_a_thread))
        assert engine.pool.checkedout() == shop.engine.pool.checkedout() == 0

    shop.run(main)
    assert shop.jobs() == shop.orders() == []


@anywhere
def test_a_transaction_that_another_running_job_uses_is_left_to_it(shop, session):
    async def main():
        other_has_ended = asyncio.Event()

        async def slow():
            session.add(Order(id=1))
            shop.receipt.dispatch(1)
            await other_has_ended.wait()
            session.commit()

        async def quick():
            session.scalars(select(Order)).all()

        running = asyncio.create_task(arun(slow))
        await asyncio.sleep(0)
        assert (await arun(quick)).ending == "succeeded"
        other_has_ended.set()
        assert (await running).ending == "succeeded"

    asyncio.run(main())
    assert shop.jobs() == shop.orders() == [1]


@pytest.mark.parametrize("commits", [True, False])
@anywhere
def test_a_thread_that_outlives_its_job_keeps_its_transaction_until_it_ends(shop, commits):
    session, begun, go_on, calls = Session(shop.engine), threading.Event(), threading.Event(), []

    def work():
        session.execute(insert(1))
        shop.receipt.dispatch(1)
        begun.set()
        assert go_on.wait(60)
        if commits:
            session.commit()

    def starts_it():
        calls.append(pool.submit(copy_context().run, work))
        assert begun.wait(60)

    with ThreadPoolExecutor(1) as pool:
        assert run(starts_it).ending == run(nothing).ending == "succeeded"
        go_on.set()
        calls[0].result()
        run(nothing)
    assert not session.in_transaction()
    assert shop.jobs() == shop.orders() == [1] * commits


@on("postgres-same", "sqlite-same")
def test_django(shop, caplog):
    def enters():
        transaction.atomic().__enter__()
        transaction.atomic().__enter__()
        execute(insert(1))
        shop.receipt.dispatch(1)

    def turns_autocommit_off():
        transaction.set_autocommit(False)
        execute(insert(2))

    def writes():
        execute(insert(3))
        shop.receipt.dispatch(3)

    async def enters_on_its_thread():
        await sync_to_async(enters)()

    async def main():
        assert is_failed_for_holding(await arun(enters_on_its_thread))
        assert await sync_to_async(transaction.get_autocommit)()
        await sync_to_async(lambda: connections["default"].close())()
        await sync_to_async(connections.__delitem__)("default")

    assert is_failed_for_holding(run(enters))
    assert run(turns_autocommit_off).ending == run(writes).ending == "succeeded"
    asyncio.run(main())
    assert shop.jobs() == shop.orders() == [3]
    assert caplog.text.count("left a transaction open") == 3


@on("postgres-sync")
def test_the_sync_connection_fails_such_a_job_and_leaves_the_caller_s_transaction(shop, session):
    @queuekit.job
    def forgets():
        session.add(Order(id=1))
        shop.receipt.dispatch(1)

    @queuekit.job
    def reads():
        session.scalars(select(Order)).all()
        shop.receipt.dispatch(2)

    with pytest.raises(queuekit.Fail, match="without committing"):
        forgets.dispatch()
    session.add(Order(id=2))
    reads.options(after_commit=False).dispatch()
    session.commit()
    assert (shop.ran, shop.orders()) == ([(2, True)], [2])


@on("sqlite-same")
def test_a_fake_queue_fails_such_a_job_and_leaves_the_test_s_transaction(shop, session):
    @queuekit.job
    def forgets(id: int):
        session.add(Order(id=id))
        shop.receipt.dispatch(id)

    with FakeQueue() as queue:
        forgets.dispatch(1)
        with pytest.raises(queuekit.Fail, match="without committing"):
            queue.run()
        assert not session.scalars(select(Order)).all()
        own = session().get_transaction()
        forgets.dispatch(2)
        with pytest.raises(queuekit.Fail, match="without committing"):
            queue.run()
        assert session().get_transaction() is own
        session.rollback()


LAZY = """
    import queuekit

    @queuekit.job(name="receipt")
    def receipt(order: int):
        print("receipt for", order)

    @queuekit.job
    def runs(statement: str, order: int):
        from database import session, text

        session.execute(text(statement))
        receipt.dispatch(order)
"""

DATABASE = """
    import os

    from sqlalchemy import create_engine, text
    from sqlalchemy.orm import scoped_session, sessionmaker

    session = scoped_session(sessionmaker(create_engine(os.environ["DATABASE_URL"])))
"""


@on("sqlite-bare")
@pytest.mark.parametrize("hooks", ["", "@queuekit.middleware\ndef passing(job): yield"])
def test_a_job_that_is_the_first_to_import_the_framework(shop, make_project, hooks):
    project = make_project(shop.env)
    project.write("hooks.py", f"import queuekit\n{hooks}")
    project.write("jobs.py", LAZY)
    project.write("database.py", DATABASE)
    first = queuekit.dispatch_by_name("jobs.runs", {"statement": str(insert(1)), "order": 1})
    queuekit.dispatch_by_name("jobs.runs", {"statement": "SELECT 1", "order": 2})
    done = project.cli("work", "--processes", 1, "--stop-when-empty")
    output = done.stdout + done.stderr
    assert ("receipt for 1" in output, "receipt for 2" in output) == (False, True)
    assert "left a transaction open. It is rolled back, which drops 1 job" in output
    assert first.status() == "failed"


@on("postgres-sync")
def test_the_sync_connection_leaves_the_caller_s_autocommit_off(shop):
    @queuekit.job
    def writes():
        execute(insert(1))
        shop.receipt.dispatch(1)

    transaction.set_autocommit(False)
    transaction.commit()
    writes.options(after_commit=False).dispatch()
    assert not transaction.get_autocommit()
    transaction.commit()
    assert shop.ran == [(1, True)]
