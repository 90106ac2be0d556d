"""Under a suite that binds its sessions to a connection whose transaction it rolls back."""

import asyncio
from contextlib import suppress

import pytest
from sqlalchemy import create_engine, event, insert, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from queuekit import job
from queuekit.testing import FakeQueue


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def send():
    @job(name="send")
    def send(id: int): ...

    return send


@pytest.fixture(params=["real savepoints", "the driver's defaults"])
def engine(request, root):
    engine = create_engine(f"sqlite:///{root}/shop.db")
    if request.param == "real savepoints":
        event.listen(engine, "connect", lambda raw, _: setattr(raw, "isolation_level", None))
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def outer(engine):
    with engine.connect() as connection:
        connection.begin()
        yield connection


@pytest.fixture(params=["create_savepoint", "conditional_savepoint"])
def sessions(request, outer):
    return sessionmaker(outer, join_transaction_mode=request.param)


def ids(queue):
    return [each.arguments["id"] for each in queue.dispatched()]


def test_a_session_s_commit_stores_its_jobs_and_its_rollback_drops_them(fake_queue, sessions, send):
    send.dispatch(0)
    with sessions() as session:
        session.add(Order(id=1))
        send.dispatch(1)
        with suppress(KeyError), session.begin_nested():
            send.dispatch(-1)
            raise KeyError
        with session.begin_nested():
            send.dispatch(2)
        with pytest.raises(AssertionError, match=r"to commit:\n  send\(id=1\)\n  send\(id=2\)"):
            fake_queue.assert_dispatched(send, times=3)
        session.commit()
        session.scalars(select(Order)).all()
        send.dispatch(3)
        assert ids(fake_queue) == [0, 1, 2, 3]
    with sessions() as session:
        session.execute(insert(Order).values(id=4))
        send.dispatch(-2)
    with sessions() as session:
        session.execute(insert(Order).values(id=5))
        send.dispatch(-3)
        session.rollback()
    assert ids(fake_queue) == [0, 1, 2, 3]


@pytest.mark.parametrize("own_rows", [False, True])
def test_the_test_s_own_session_takes_no_job(sessions, fake_queue, send, own_rows):
    @job
    def handler():
        send.dispatch(2)

    with sessions() as own:
        own.execute(insert(Order).values(id=9) if own_rows else select(Order))
        with sessions() as session:
            session.execute(insert(Order).values(id=1))
            send.dispatch(1)
            handler.dispatch()
            session.commit()
        fake_queue.run()
        fake_queue.assert_dispatched(send, times=2)
        send.dispatch(3)
        fake_queue.assert_dispatched(send, times=2 if own_rows else 3)


@pytest.fixture
def flushed(sessions):
    with sessions() as session:
        session.add(Order(id=1))
        session.flush()
        yield


def test_a_fixture_s_rows_count_as_committed(fake_queue, flushed, send):
    send.dispatch(1)
    fake_queue.assert_dispatched(send)


def test_a_savepoint_on_the_connection_is_the_application_s_transaction(outer, send):
    with FakeQueue() as queue:
        with outer.begin_nested():
            with outer.begin_nested():
                send.dispatch(1)
            queue.assert_nothing_dispatched()
        with suppress(KeyError), outer.begin_nested():
            send.dispatch(-1)
            raise KeyError
        send.options(transaction=outer).dispatch(2)
    assert ids(queue) == [1, 2]


def test_a_transaction_that_begins_in_the_test_is_real(fake_queue, engine, send):
    with engine.begin() as connection:
        with Session(connection) as session, session.begin():
            session.add(Order(id=1))
            send.dispatch(1)
        send.dispatch(2)
        fake_queue.assert_nothing_dispatched()
    assert ids(fake_queue) == [1, 2]


def test_an_async_session(send):
    async def test():
        engine = create_async_engine("sqlite+aiosqlite://")
        async with engine.connect() as outer:
            await outer.begin()
            await outer.run_sync(Base.metadata.create_all)
            with FakeQueue() as queue:
                async with AsyncSession(outer) as session:
                    for id, end in (1, session.commit), (2, session.rollback):
                        session.add(Order(id=id))
                        await send.adispatch(id)
                        await end()
                        assert ids(queue) == [1]
        await engine.dispose()

    asyncio.run(test())
