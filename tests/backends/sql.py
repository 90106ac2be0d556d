"""The application's side of a SQL store."""

from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import create_engine, make_url

from queuekit_sql.urls import with_own_driver


def table(store, name):
    return f"{store.prefix}{'.' if store.kind == 'postgres' else '_'}{name}"


@contextmanager
def engine_of(url, **options):
    engine = create_engine(with_own_driver(make_url(url), Path.cwd()), **options)
    try:
        yield engine
    finally:
        engine.dispose()
