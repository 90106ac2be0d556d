"""An application that stores orders and dispatches a job for each."""

import asyncio
import importlib.util
import json
import secrets
from contextlib import ExitStack, closing
from functools import cache, cached_property

import pytest
from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import queuekit
from queuekit.dispatch import sender
from queuekit.settings.connections import configuration

DATABASES = ("postgres", "mariadb", "sqlite")
# mysqlclient and asyncmy need a compiler, so they are used where somebody has installed them.
SYNC = {
    "postgres": "postgresql+psycopg",
    "mariadb": "mysql+mysqldb" if importlib.util.find_spec("MySQLdb") else "mysql+pymysql",
    "sqlite": "sqlite",
}
ASYNC = {
    "postgres": "postgresql+asyncpg",
    "mariadb": "mysql+asyncmy" if importlib.util.find_spec("asyncmy") else "mysql+aiomysql",
    "sqlite": "sqlite+aiosqlite",
}


def on(*set_ups):
    """Each is the application's database, and the queue: `same`, `other` (a second database),
    `redis` (both through the outbox), or `bare` (Redis without an outbox)."""
    return pytest.mark.parametrize("shop", set_ups, indirect=True)


everywhere = on(*(f"{d}-{q}" for d in DATABASES for q in ("same", "other", "redis", "bare")))
each_database = on(*(f"{database}-same" for database in DATABASES))
anywhere = on("postgres-same")


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    total: Mapped[int | None]


def insert(id):
    return text(f"INSERT INTO orders (id) VALUES ({id})")


@cache
def _database(server, role):
    return server.create_database()


class Shop:
    def __init__(self, database, queue, shared_server, folder, settings):
        self.database, self.folder = database, folder
        self._shared_server = shared_server
        self._cleanup = ExitStack()
        self.url = self.url_of("shop")
        self.engine = self.connect()
        self.create_orders(self.engine)
        self.env = {"DATABASE_URL": self.url, "QUEUE_PREFIX": f"qk_{secrets.token_hex(6)}"}
        if queue == "other":
            self.env |= {
                "QUEUE_CONNECTION_NAME": "jobs",
                "QUEUE_JOBS_CONNECTION": "database",
                "DATABASE_JOBS_URL": self.url_of("jobs"),
            }
        elif queue in ("redis", "bare"):
            self.env |= shared_server("redis").env
            self.env |= {"QUEUE_OUTBOX": "false"} if queue == "bare" else {}
        elif queue == "sync":
            self.env["QUEUE_CONNECTION"] = "sync"
        queuekit.configure(**self.env)
        queuekit.configure(**settings)

        @queuekit.job(name="receipt")
        def receipt(order: int, note: str = "") -> None:
            self.ran.append((order, order in self.orders()))

        self.receipt, self.ran = receipt, []

    def url_of(self, role):
        if self.database == "sqlite":
            return f"sqlite:///{self.folder / role}.db"
        return _database(self._shared_server(self.database), role)

    def connect(self, role="shop", driver=None, **options):
        url = make_url(self.url_of(role)).set(drivername=driver or SYNC[self.database])
        engine = create_engine(url, **options)
        self._cleanup.callback(engine.dispose)
        return engine

    def create_orders(self, engine):
        with engine.begin() as connection:
            Base.metadata.create_all(connection)
            connection.execute(text("DELETE FROM orders"))
        return engine

    def order(self, id, engine=None):
        with Session(engine or self.engine) as session, session.begin():
            session.add(Order(id=id))
            return self.receipt.dispatch(id)

    def run(self, main, driver=None):
        """Run `main(async_engine)`."""

        async def with_engine():
            url = make_url(self.url).set(drivername=driver or ASYNC[self.database])
            engine = create_async_engine(url)
            try:
                return await main(engine)
            finally:
                await engine.dispose()

        return asyncio.run(with_engine())

    @cached_property
    def _onlooker(self):
        return self.connect(poolclass=NullPool)

    def orders(self):
        with closing(self._onlooker.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("SELECT id FROM orders ORDER BY id")
            return [id for (id,) in cursor.fetchall()]

    def stored(self, connection=None, queue="default", state="ready"):
        backend, jobs = configuration().connection(connection).backend, []
        while page := backend.browse(queue, state, len(jobs), 1000):
            jobs += page
        return [json.loads(job.payload)["order"] for job in jobs]

    def jobs(self):
        """The orders that have a job, once all that follows a commit is done."""
        sender.flush()
        return sorted(self.stored())

    def outbox(self):
        counts = configuration().connection("database").backend.counts()
        return sum(
            c.ready + c.delayed + c.waiting for queue, c in counts.items() if queue.startswith("@")
        )

    def close(self):
        self._cleanup.close()
