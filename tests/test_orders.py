"""A shop's orders and their jobs agree, whatever happens to the producer and to Redis."""

import json
import re
from collections import defaultdict
from contextlib import ExitStack, closing

import psycopg
import pytest
import sqlalchemy

from queuekit.settings.connections import Configuration
from tests.servers import Postgres
from tests.support import stores, wait_until

DATABASES = ("postgres", "mariadb", "sqlite")
ORDERS = 1000

SHOP = """
    import os
    import time
    from pathlib import Path

    import ledger
    import sqlalchemy
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    from queuekit import job

    url = os.environ["DATABASE_URL"]
    patience = {"timeout": 60} if url.startswith("sqlite") else {}
    engine = sqlalchemy.create_engine(url, pool_size=100, connect_args=patience)

    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)

    @job
    def send_receipt(order: int):
        with Session(engine) as session:
            ledger.record(job="receipt", order=order, visible=bool(session.get(Order, order)))

    def place(order, before_commit=lambda: None):
        with Session(engine) as session, session.begin():
            session.add(Order(id=order))
            session.flush()
            send_receipt.dispatch(order)
            before_commit()

    def wait_for(name):
        while not Path(name).exists():
            time.sleep(0.005)
"""

# Forks one producer after another, and kills each somewhere in its second order or a later one.
PRODUCERS = """
    import gc
    import os
    import random
    import signal
    import sys
    import time
    from contextlib import suppress
    from importlib import import_module

    import ledger
    import shop
    from sqlalchemy.orm import configure_mappers

    for name in ("queuekit_redis", "queuekit_sql"):
        import_module(name)
    configure_mappers()
    gc.freeze()

    orders, chance = int(sys.argv[1]), random.Random(sys.argv[2])
    refused = set(chance.sample(range(orders), orders // 10))
    slow = set(chance.sample(range(orders), orders // 50))
    ledger.record(refused=sorted(refused), event="plan")

    class Refused(Exception):
        pass

    def charge(order):
        if order in slow:
            time.sleep(0.03)  # time enough for a job that was sent early to start
        if order in refused:
            raise Refused

    def produce(first, pipe):
        for order in range(first, orders):
            os.write(pipe, b".")
            with suppress(Refused):
                shop.place(order, lambda: charge(order))

    def run_producer(first):
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            produce(first, writing)
            sys.exit()
        os.close(writing)
        with open(reading, "rb", buffering=0) as pipe:
            starts, life = [], chance.randint(3, 70)
            while len(starts) < life and pipe.read(1):
                starts.append(time.monotonic())
            if len(starts) == life:
                time.sleep(chance.random() * (starts[-1] - starts[1]) / (life - 2))
                os.kill(pid, signal.SIGKILL)
            last = first + len(starts) + len(pipe.readall()) - 1
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL), f"a producer exited with {code}"
        if code:
            ledger.record(event="killed", order=last)
        return last + 1

    # The test stops and starts Redis while orders are placed, and these steps keep it in time.
    steps = [
        (0.2, lambda: ledger.record(event="stop")),
        (0.3, lambda: shop.wait_for("stopped")),
        (0.5, lambda: ledger.record(event="start")),
        (0.8, lambda: shop.wait_for("started")),
    ]
    placed = 0
    while placed < orders:
        placed = run_producer(placed)
        while steps and placed >= steps[0][0] * orders:
            steps.pop(0)[1]()
"""


class Shop:
    """A project whose application is on a new database of `server`."""

    def __init__(self, server, queue_env, make_project, cleanup):
        url = re.sub(r"^(mysql|mariadb):", "mysql+pymysql:", server.create_database())
        url = url.replace("postgresql:", "postgresql+psycopg:")
        # A dead producer's outbox rows are left to it for one lease.
        env = {"DATABASE_URL": url, "QUEUE_VISIBILITY_TIMEOUT_SECONDS": "3"} | queue_env
        self.project = make_project(env)
        self.project.write("shop.py", SHOP)
        self._stores = cleanup.enter_context(closing(Configuration(env, self.project.path, {})))
        self._engine = sqlalchemy.create_engine(url)
        cleanup.callback(self._engine.dispose)
        with self._engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE orders (id INTEGER PRIMARY KEY)")

    def worker(self):
        return self.project.worker("--processes", 1, "--import", "shop")

    def committed(self):
        with self._engine.connect() as connection:
            return set(connection.exec_driver_sql("SELECT id FROM orders").scalars())

    def receipts(self):
        return [record["order"] for record in self.project.records(job="receipt")]

    def stats(self):
        return json.loads(self.project.cli("stats", "--json").stdout)

    def wait_until_only_failed(self):
        def unfinished():
            counts = self._stores.connection().backend.counts().values()
            return sum(each.waiting + each.ready + each.running for each in counts)

        wait_until(lambda: not unfinished(), 90)

    def wait_until_idle(self):
        """Jobs go from the outbox to the queue, so the outbox is asked first."""
        for connection in (*self._stores.outboxes(), self._stores.connection()):
            counts = connection.backend.counts
            wait_until(lambda counts=counts: not counts(), 90, lambda counts=counts: str(counts()))


@pytest.fixture
def make_shop(make_project):
    with ExitStack() as cleanup:
        yield lambda server, queue_env: Shop(server, queue_env, make_project, cleanup)


@pytest.fixture
def redis():
    with stores.new_server("redis", durable=True) as server:
        yield server


@pytest.mark.stores(*DATABASES)
@pytest.mark.thorough("mariadb-redis", "sqlite-redis", "postgres-another", "sqlite-another")
@pytest.mark.parametrize("queue", ["redis", "same", "another"])
def test_a_thousand_orders_with_killed_producers(queue, store, make_shop, request):
    redis, env = None, {}
    if queue == "redis":
        redis = request.getfixturevalue("redis")
        env = redis.env
    elif queue == "another":
        env = {
            "QUEUE_CONNECTION_NAME": "jobs",
            "QUEUE_JOBS_CONNECTION": "database",
            "DATABASE_JOBS_URL": store.server.create_database(),
        }
    shop = make_shop(store.server, env)
    project = shop.project
    project.write("producers.py", PRODUCERS)
    worker = shop.worker()
    producers = project.start("producers.py", ORDERS, f"{store.name} {queue}")
    for event, done in (("stop", "stopped"), ("start", "started")):
        if redis:
            wait_until(lambda e=event: project.records(event=e) or not producers.running, 120)
            getattr(redis, event)()
        project.write(done, "")
    assert producers.wait(150) == 0
    shop.wait_until_idle()

    committed = shop.committed()
    assert set(shop.receipts()) == committed
    assert not project.records(visible=False)
    assert worker.running

    refused = set(project.records(event="plan")[0]["refused"])
    interrupted = {record["order"] for record in project.records(event="killed")}
    assert len(interrupted) >= 10
    assert committed - interrupted == set(range(ORDERS)) - refused - interrupted


@pytest.mark.stores("postgres")
def test_killed_producers_without_an_outbox_lose_no_job(store, redis, make_shop):
    shop = make_shop(store.server, redis.env | {"QUEUE_OUTBOX": "false"})
    project = shop.project
    for name in ("stopped", "started"):
        project.write(name, "")
    project.write("producers.py", PRODUCERS)
    shop.worker()
    env = {"QUEUE_VISIBILITY_TIMEOUT_SECONDS": "1"}
    assert project.start("producers.py", ORDERS, "no outbox", env=env).wait(150) == 0
    shop.wait_until_only_failed()

    committed, failed = shop.committed(), json.loads(project.cli("failed", "--json").stdout)
    unknown = {job["arguments"]["order"] for job in failed}
    assert unknown <= {record["order"] for record in project.records(event="killed")}
    assert sorted(shop.receipts()) == sorted(committed - unknown)
    assert not project.records(visible=False)
    assert len(project.records(event="killed")) >= 10


@pytest.mark.stores(*DATABASES)
def test_a_producer_killed_between_commit_and_push(store, redis, make_shop):
    shop = make_shop(store.server, redis.env)
    with stores.Store.on(redis, "redis").proxy() as proxy:
        proxy.swallow()
        unanswered = {"REDIS_URL": proxy.env["REDIS_URL"], "REDIS_TIMEOUT": "120"}
        producer = shop.project.spawn(
            "import shop; shop.place(1); shop.wait_for('the kill')", env=unanswered
        )
        wait_until(shop.committed, 60, "the commit")
        producer.kill()
    stats = shop.stats()
    assert (stats["outbox"]["jobs"], stats["queues"]["default"]["ready"]) == (1, 0)

    shop.worker()
    shop.wait_until_idle()
    assert shop.receipts() == [1]


@pytest.mark.stores(*DATABASES)
def test_redis_is_down_at_the_commit(store, redis, make_shop):
    shop = make_shop(store.server, redis.env)
    producer = shop.project.spawn("""
        import shop
        shop.place(1)
        shop.place(2, lambda: print("dispatched") or shop.wait_for("down"))
    """)
    producer.wait_for_output("dispatched", 60)
    redis.kill()
    shop.project.write("down", "")
    assert producer.wait() == 0
    assert shop.committed() == {1, 2}

    redis.start()
    shop.worker()
    shop.wait_until_idle()
    assert shop.receipts() == [1, 2]


def test_concurrent_transactions_notify_only_after_their_commits(make_shop):
    """NOTIFY holds a server-wide lock through its commit, so it would make them commit in turn."""
    logged = {"log_statement": "all", "log_line_prefix": "transaction=%v "}
    with Postgres(options=logged) as server:
        shop = make_shop(server, {})
        url = shop.project.env["DATABASE_URL"].replace("+psycopg", "")
        with psycopg.connect(url, autocommit=True) as listener:
            listener.execute("LISTEN queuekit")
            shop.project.python("""
                from concurrent.futures import ThreadPoolExecutor
                from threading import Barrier
                import shop

                all_open = Barrier(100, timeout=100)
                with ThreadPoolExecutor(100) as pool:
                    list(pool.map(lambda order: shop.place(order, all_open.wait), range(100)))
            """)
            assert list(listener.notifies(timeout=30, stop_after=1))
            triggers = listener.execute("SELECT tgname FROM pg_trigger WHERE NOT tgisinternal")
            assert not triggers.fetchall()  # whose statements the log would not show
        assert shop.stats()["queues"]["default"]["ready"] == 100
        _, *entries = re.split(r"(?m)^transaction=(\S*) ", server.log)

    statements = defaultdict(str)
    for transaction, text in zip(entries[::2], entries[1::2], strict=True):
        statements[transaction] += text.lower()
    orders = [text for text in statements.values() if "insert into orders" in text]
    assert len(orders) == 100
    assert all("insert into queuekit." in text for text in orders)
    assert not any("notify" in text for text in orders)
    assert any("notify" in text for text in statements.values())
