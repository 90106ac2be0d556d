"""Finding out whether the queue is in the transaction's database."""

import threading

import pytest
from sqlalchemy import create_engine, make_url

import queuekit
from queuekit_sql.database import Database
from tests.servers import Proxy
from tests.transactions.shop import each_database, on


@each_database
def test_the_same_database_is_known_however_it_is_spelled(shop, monkeypatch):
    url = make_url(shop.url).set(drivername=shop.engine.url.drivername)
    if shop.database == "sqlite":
        (shop.folder / "link.db").symlink_to(url.database)
        url = url.set(database="link.db")
    else:
        url = url.set(host="127.1")  # for mysqlclient, localhost would mean the default socket
    engine = create_engine(url)
    monkeypatch.delattr("queuekit.dispatch.after_commit.submit")
    shop.order(1, engine)
    engine.dispose()
    assert shop.jobs() == [1]


@pytest.mark.stores("postgres", "mariadb")
def test_a_database_of_the_same_name_on_another_server_is_not_the_same(open_shop, own_store):
    shop = open_shop(own_store.name)
    own_store.server.execute(f"CREATE DATABASE {shop.engine.url.database}")
    copy = shop.create_orders(create_engine(shop.engine.url.set(port=own_store.server.port)))
    shop.order(1, copy)
    copy.dispose()
    assert (shop.jobs(), shop.orders()) == ([1], [])


@on("postgres-same", "mariadb-same")
def test_the_caller_s_own_engine_needs_no_second_connection(shop):
    engine = shop.connect(pool_size=1, max_overflow=0, pool_timeout=5)
    queuekit.configure(engine=engine)
    shop.order(1, engine)
    assert shop.jobs() == [1]


@on("sqlite-same", "sqlite-redis")
def test_sqlite_s_first_use_needs_no_second_connection(shop, monkeypatch):
    with monkeypatch.context() as patch:
        own = Database.connect
        caller = threading.current_thread()

        def connect(self):
            assert threading.current_thread() is not caller
            return own(self)

        patch.setattr(Database, "connect", connect)
        shop.order(1)
    assert shop.jobs() == [1]


@on("postgres-same")
def test_a_commit_fails_while_only_queuekit_cannot_connect(shop, shared_server, monkeypatch):
    monkeypatch.delattr("queuekit.dispatch.after_commit.submit")
    with Proxy(shared_server("postgres")) as proxy:
        queuekit.configure(database_url=proxy.reroute(shop.url))
        proxy.refuse()
        with pytest.raises(queuekit.ConnectionFailed, match="rolled back"):
            shop.order(1)
        proxy.heal()
        shop.order(2)
        assert shop.jobs() == shop.orders() == [2]
