"""Which SQLAlchemy transaction a dispatch joins, if any."""

import gc
import linecache
import re
from contextlib import nullcontext

import pytest
from sqlalchemy import StaticPool, create_engine, event, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

import queuekit
from queuekit.dispatch import dispatch
from queuekit.settings.connections import configuration
from queuekit.testing import FakeQueue
from queuekit.transactions import drivers
from tests.transactions.shop import Base, Order, anywhere, each_database, insert, on


@each_database
def test_a_session_that_has_only_read_or_has_committed_swallows_nothing(shop):
    with Session(shop.engine) as session:
        session.add(order := Order(id=1))
        session.commit()
        shop.receipt.dispatch(order.id)  # reloads it, in a new transaction
        session.execute(select(Order).with_for_update()).all()
        shop.receipt.dispatch(2)
        assert shop.stored() == [1, 2]
    with Session(shop.engine) as session:
        session.begin_nested().commit()
        shop.receipt.dispatch(3)
    with shop.engine.connect() as connection:
        connection.execute(select(Order)).all()
        shop.receipt.dispatch(4)
        assert shop.stored() == [1, 2, 3, 4]


CHANGES = {
    "begin": lambda session, order: session.begin(),
    "savepoint": lambda session, order: session.begin_nested(),
    "add": lambda session, order: session.add(Order(id=2)),
    "modify": lambda session, order: setattr(order, "total", 5),
    "delete": lambda session, order: session.delete(order),
    "text": lambda session, order: session.execute(text("/* note */ update orders set total = 1")),
    "driver": lambda session, order: session.connection().exec_driver_sql("DELETE FROM orders"),
}


@anywhere
def test_each_kind_of_change_makes_a_session_join(shop):
    for change in CHANGES.values():
        with Session(shop.engine) as session:
            order = session.merge(Order(id=1))
            session.commit()
            change(session, order)
            shop.receipt.dispatch(1)
            session.rollback()
            session.commit()
    assert shop.jobs() == []


@on("sqlite-same")
def test_assigning_the_same_value_is_no_change(shop):
    with Session(shop.engine) as session, session.begin():
        session.add(Order(id=1, total=5))
    with Session(shop.engine) as session:
        order = session.get(Order, 1)
        order.total = order.total
        shop.receipt.dispatch(1)
        session.merge(Order(id=1, total=5))
        session.flush()
        shop.receipt.dispatch(2)
        order.total = 6
        order.total = 5
        shop.receipt.dispatch(3)
        order.total = 6
        shop.receipt.dispatch(4)
        session.rollback()
    assert shop.jobs() == [1, 2, 3]


@pytest.fixture
def in_memory():
    engines = []

    def make(url="sqlite://"):
        engines.append(create_engine(url, poolclass=StaticPool))
        Base.metadata.create_all(engines[-1])
        return engines[-1]

    yield make
    for engine in engines:
        engine.dispose()


@pytest.mark.parametrize("url", ["", "/:memory:", "/file:cache?mode=memory&uri=true"])
@on("sqlite-same")
def test_a_cache_in_memory_holds_no_job(shop, in_memory, url):
    cache = in_memory(f"sqlite://{url}")
    with cache.connect() as connection:
        connection.begin()
        connection.execute(insert(1))
        shop.receipt.dispatch(1)
    with Session(shop.engine, binds={Order: cache}) as session:
        session.execute(text("SELECT 1"))
        session.add(Order(id=2))
        shop.receipt.dispatch(2)
        session.flush()
        shop.receipt.dispatch(3)
        session.execute(insert(4))  # on the application's database
        shop.receipt.dispatch(4)
        session.rollback()
    with shop.engine.connect() as connection:
        connection.execute(insert(5))
        with cache.begin():
            shop.receipt.dispatch(5)
        connection.rollback()
    assert shop.jobs() == [1, 2, 3]


def test_a_database_in_memory_is_followed_where_it_is_the_application_s(memory, in_memory):
    engine = in_memory()

    @queuekit.job
    def send(): ...

    def stored():
        return len(configuration().connection().backend.browse("default", "ready", 0, 100))

    def sent(begin=nullcontext):
        before = stored()
        with Session(engine) as session, begin(session):
            session.add(Order(id=1))
            send.dispatch()
            session.rollback()
        return stored() > before

    assert sent()
    assert not sent(Session.begin)
    with FakeQueue():
        assert not sent()
    queuekit.configure(database_url="sqlite:///:memory:")
    assert not sent()
    queuekit.configure(engine=engine)
    assert not sent()
    queuekit.configure(engine=in_memory())
    assert sent()


@pytest.mark.parametrize(
    ("statement", "writes"),
    [
        ("SELECT 'INSERT'", False),
        ("(select 1) for update", False),
        ("WITH a AS (SELECT ') delete') SELECT * FROM a FOR UPDATE", False),
        ("SET LOCAL x = 1", False),
        ("-- why\n  Insert into t values (1)", True),
        ("WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a", True),
        ("with a as (select 1)\nupdate t set x = 1", True),
    ],
)
def test_what_counts_as_a_write(statement, writes):
    assert drivers.writes(statement, "postgresql") is writes


@anywhere
def test_jobs_that_are_dropped_without_a_rollback_are_logged(shop, caplog):
    with Session(shop.engine) as session:
        session.add(Order(id=1))
        rolled_back = shop.receipt.dispatch(1)
        session.rollback()
        session.add(Order(id=1))
        closed = [shop.receipt.dispatch(1)]
    with shop.engine.connect() as connection:
        connection.execute(insert(1))
        closed.append(shop.receipt.dispatch(1))
    forgotten = Session(shop.engine)
    forgotten.add(Order(id=1))
    closed.append(shop.receipt.dispatch(1))
    del forgotten
    gc.collect()
    for handle, record in zip(closed, caplog.records, strict=True):
        assert (record.name, record.levelname) == ("queuekit", "ERROR")
        line = re.search(
            rf"{handle.id}\), dispatched at {re.escape(__file__)}:(\d+)", record.message
        )
        assert "closed" in linecache.getline(__file__, int(line[1]))
    assert rolled_back.id not in caplog.text
    assert shop.jobs() == []


@each_database
def test_among_several_the_innermost_explicit_one_wins_and_then_database_url(shop):
    elsewhere = shop.create_orders(shop.connect("elsewhere"))
    with Session(shop.engine) as own, Session(elsewhere) as other:
        with own.begin():
            with other.begin():
                shop.receipt.dispatch(1)
                other.rollback()
            shop.receipt.dispatch(2)
        other.execute(insert(1))
        own.execute(insert(1))
        shop.receipt.dispatch(3)
        other.rollback()
        own.commit()
        own.add(Order(id=2))
        other.add(Order(id=2))
        shop.receipt.dispatch(4)
        own.rollback()
        other.commit()
    assert shop.jobs() == [2, 3]


@anywhere
def test_a_tie_is_refused_and_can_be_settled(shop):
    with Session(shop.engine) as first, shop.engine.connect() as second:
        first.add(Order(id=1))
        second.execute(insert(2))
        with pytest.raises(queuekit.InvalidJob, match=r"2 transactions are open.*transaction="):
            shop.receipt.dispatch(0)
        handles = queuekit.dispatch_many(
            [
                shop.receipt.bind(1).options(transaction=first),
                shop.receipt.bind(2).options(transaction=second),
                shop.receipt.options(transaction=first).bind(3).options(after_commit=False),
            ]
        )
        assert (len(handles), shop.stored()) == (3, [3])
        second.commit()
    assert shop.jobs() == [2, 3]


@anywhere
def test_wrong_options_and_calls_leave_nothing_behind(shop):
    with Session(shop.engine) as session, session.begin():
        with pytest.raises(queuekit.InvalidJob, match="was given Engine"):
            wrong = shop.receipt.bind(2).options(transaction=shop.engine)
            queuekit.dispatch_many([shop.receipt.bind(1), wrong])
        with pytest.raises(queuekit.InvalidJob, match="Keep one"):
            shop.receipt.options(transaction=session, after_commit=False)
        with pytest.raises(queuekit.InvalidJob, match="True or False"):
            shop.receipt.options(after_commit="no")
        with pytest.raises(queuekit.InvalidJob, match="order"):
            shop.receipt.dispatch("3")
    assert shop.jobs() == []


@pytest.mark.parametrize("mode", ["rollback_only", "create_savepoint"])
@on("postgres-same", "mariadb-redis")
def test_a_session_inside_a_connection_s_transaction_commits_nothing(shop, mode):
    for id, ending in ((10, "rollback"), (20, "commit")):
        with shop.engine.connect() as connection:
            connection.begin()
            with Session(connection, join_transaction_mode=mode) as session:
                session.add(Order(id=id))
                shop.receipt.dispatch(id)
                session.commit()
                session.scalars(select(Order)).all()
                shop.receipt.dispatch(id + 1)
            assert shop.jobs() == []
            getattr(connection, ending)()
    assert shop.jobs() == [20, 21]


@anywhere
def test_a_session_with_two_databases_writes_its_jobs_once(shop):
    elsewhere = shop.create_orders(shop.connect("elsewhere"))
    with Session(binds={Order: elsewhere}) as session:
        session.add(Order(id=1))
        shop.receipt.dispatch(1)
        session.execute(insert(1), bind_arguments={"bind": shop.engine})
        session.commit()
        assert shop.stored() == [1]
        with session.begin():
            shop.receipt.dispatch(2)
    assert shop.jobs() == [1, 2]


@each_database
def test_autocommit_is_no_transaction(shop):
    engine = shop.engine.execution_options(isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(insert(1))
        shop.receipt.dispatch(1)
        shop.receipt.options(transaction=connection).dispatch(2)
    with Session(engine) as session:
        session.execute(insert(3))
        shop.receipt.dispatch(3)
        session.add(Order(id=4))
        shop.receipt.dispatch(4)
        assert shop.stored() == [1, 2, 3]
        session.commit()
    assert shop.jobs() == [1, 2, 3, 4]


@anywhere
def test_dispatches_from_listeners(shop):
    def dispatching(id):
        return lambda *_: shop.receipt.dispatch(id)

    with Session(shop.engine) as session:
        for id, name in enumerate(
            ("after_flush", "before_commit", "after_commit", "after_rollback")
        ):
            event.listen(session, name, dispatching(id))
        session.add(Order(id=1))
        event.listen(session.connection(), "commit", dispatching(4))
        session.commit()
        session.add(Order(id=2))
        session.flush()
        session.rollback()
    assert shop.jobs() == [0, 1, 2, 3, 4]


@anywhere
def test_a_dispatch_after_a_failed_commit_is_sent(shop):
    with Session(shop.engine) as session:
        session.execute(insert(1))
        session.add(Order(id=1))
        shop.receipt.dispatch(1)
        with pytest.raises(IntegrityError):
            session.commit()
        shop.receipt.dispatch(2)
    assert shop.jobs() == [2]


@on("sqlite-same")
def test_no_transaction_gets_a_job_while_the_application_is_imported(shop, monkeypatch):
    skipped = []
    monkeypatch.setattr(dispatch, "interceptor", lambda: skipped.append)
    with Session(shop.engine) as session, session.begin():
        session.execute(insert(1))
        shop.receipt.dispatch(1)
        shop.receipt.options(after_commit=False).dispatch(2)  # it would wait for SQLite's lock
    assert (len(skipped), shop.orders(), shop.jobs()) == (2, [1], [])
