"""Throwaway servers, and an empty store on one of them for each trial."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy

from tests.servers import MySQL, Postgres, Redis, SQLite

Server = Redis | Postgres | MySQL | SQLite

STORES = {"redis": "Redis", "postgres": "PostgreSQL", "mariadb": "MariaDB", "sqlite": "SQLite"}
_DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}


def new_server(store: str) -> Server:
    servers: dict[str, Server] = {
        "redis": Redis(),
        "postgres": Postgres(durable=True),
        "mariadb": MySQL(durable=True),
        "sqlite": SQLite(),
    }
    return servers[store]


def version(server: Server) -> str:
    match server:
        case Redis():
            with server.client() as client:
                text = client.info()["redis_version"]
        case Postgres():
            [[text]] = server.execute("SHOW server_version")
        case MySQL():
            [[text]] = server.execute("SELECT version()")
        case SQLite():
            [[text]] = server.execute("SELECT sqlite_version()")
    return str(text).replace("-", " ").split()[0]


def analyze(url: str) -> None:
    """Give a SQL store fresh statistics, without which a queue's queries may get a bad plan."""
    scheme, _, rest = url.partition(":")
    if scheme not in _DRIVERS:
        return
    engine = sqlalchemy.create_engine(f"{_DRIVERS[scheme]}:{rest}", poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        tables = ", ".join(sqlalchemy.inspect(connection).get_table_names())
        connection.exec_driver_sql(f"ANALYZE TABLE {tables}" if scheme == "mysql" else "ANALYZE")


def forget_settings() -> None:
    """The caller's own must not reach a measurement."""
    for key in [key for key in os.environ if key.startswith(("QUEUE_", "REDIS_", "DATABASE_"))]:
        del os.environ[key]


@contextmanager
def empty_store(server: Server) -> Iterator[dict[str, str]]:
    """Give the environment that names it, for queuekit and for the peers."""
    if isinstance(server, Redis):
        server.execute("FLUSHALL")
        yield server.env | {"BENCH_URL": server.url}
        return
    url = server.create_database()
    try:
        yield server.env | {"BENCH_URL": url, "DATABASE_URL": url}
    finally:
        # Otherwise the server would vacuum this trial's rows during a later one.
        if not isinstance(server, SQLite):
            force = " WITH (FORCE)" if isinstance(server, Postgres) else ""
            server.execute(f"DROP DATABASE {url.rpartition('/')[2]}{force}")
