"""The application's side of a SQL store."""

from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from sqlalchemy import MetaData, create_engine, inspect, make_url
from sqlalchemy.schema import CreateTable

from queuekit_sql.urls import with_own_driver

TABLES = ["jobs", "holders", "groups", "records", "signals", "cancellations", "results", "history"]


def table(store, name):
    return f"{store.prefix}{'.' if store.kind == 'postgres' else '_'}{name}"


@contextmanager
def engine_of(url, **options):
    engine = create_engine(with_own_driver(make_url(url), Path.cwd()), **options)
    try:
        yield engine
    finally:
        engine.dispose()


@contextmanager
def transaction(store, backend, isolation):
    """An application's transaction that has read already, and a way to push in it."""
    with engine_of(store.server.url, isolation_level=isolation) as engine, engine.begin() as own:
        own.exec_driver_sql(f"SELECT count(*) FROM {table(store, 'jobs')}").all()
        joined = SimpleNamespace(paramstyle="pyformat", driver="", cursor=own.connection.cursor)
        yield lambda *jobs: backend.push_on(joined, [jobs])


def apply(store, script):
    for statement in filter(str.strip, script.split(";")):
        store.server.execute(statement)


def definitions(store):
    with engine_of(store.server.url) as engine:
        metadata = MetaData(schema=store.prefix if store.kind == "postgres" else None)
        metadata.reflect(engine, only=lambda name, _: metadata.schema or store.prefix in name)
        return {
            each.name: (
                str(CreateTable(each).compile(engine)),
                inspect(engine).get_indexes(each.name, metadata.schema),
            )
            for each in metadata.tables.values()
        }
