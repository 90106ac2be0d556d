from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, make_url

from queuekit.errors import ConfigError
from queuekit.testing.conformance.steps import (
    PATIENCE,
    QUEUE,
    hold,
    ids,
    job,
    limited,
    numbered,
    settle,
    take,
)
from queuekit_sql.alembic import name_filter
from tests.backends.sql import TABLES, apply, definitions, engine_of, table

pytestmark = pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql57")


def use_every_table(backend):
    backend.push([job("b", key="sk", failed=True), job("c", key="sk", group="g")])
    backend.read_signals(QUEUE, ["c"])
    backend.read_results(["c"])
    backend.history_size()
    backend.survey()


def test_without_auto_migrate_only_migrate_makes_tables(store, connect):
    backend = connect(store.env, QUEUE_AUTO_MIGRATE="false")
    with pytest.raises(ConfigError, match=r"QUEUE_AUTO_MIGRATE is false.*queuekit migrate"):
        backend.push([job("a")])
    assert [each.level for each in backend.diagnose() if each.topic == "schema"] == ["error"]
    assert definitions(store) == {}
    connect(store.env, QUEUE_AUTO_MIGRATE="false").migrate()
    hold(backend, "a")


def test_racing_backends_create_the_tables_once(store, connect):
    backends, barrier = [connect(store.env) for _ in range(8)], Barrier(8, timeout=PATIENCE)

    def push(backend, id):
        barrier.wait()
        backend.push([job(id)])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(push, backends, numbered(8)))
    assert sorted(ids(take(backends[0]))) == numbered(8)


@pytest.mark.parametrize("dropped", [*([name] for name in TABLES), TABLES], ids="+".join)
def test_tables_that_vanish_are_an_error_until_migrate(store, backend, dropped):
    backend.migrate()
    take(backend)
    whole = definitions(store)
    for name in dropped:
        store.server.execute(f"DROP TABLE {table(store, name)}")
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"tables are missing.*queuekit migrate"):
            use_every_table(backend)
    backend.migrate()
    assert definitions(store) == whole
    use_every_table(backend)


def test_the_script_gives_the_same_schema_as_migrate(store, connect):
    backend = connect(store.env, QUEUE_AUTO_MIGRATE="false")
    backend.migrate()
    migrated = definitions(store)
    assert len(migrated) == len(TABLES)
    for name in TABLES:
        store.server.execute(f"DROP TABLE {table(store, name)}")
    apply(store, backend.migration_script())
    assert definitions(store) == migrated
    hold(backend, "a")


def test_the_alembic_filter_hides_only_queuekits_tables(store, connect):
    url = store.server.create_database()
    connect(store.env, DATABASE_URL=url).migrate()

    def dropped(**options):
        options["include_schemas"] = store.kind == "postgres"
        context = MigrationContext.configure(connection, opts=options)
        changes = compare_metadata(context, MetaData())
        return [change[1].name for change in changes if change[0] == "remove_table"]

    with engine_of(url) as engine, engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE jobs (id INTEGER)")
        assert len(dropped()) == len(TABLES) + 1
        assert dropped(include_name=name_filter(store.prefix)) == ["jobs"]


@pytest.mark.stores("postgres", "mariadb")
def test_the_documented_grants_are_enough(store, connect):
    user, run = store.prefix, store.server.execute
    user += "@localhost" if store.kind == "mysql" else ""
    run(f"CREATE USER {user}")
    if store.kind == "mysql":  # MySQL lets nobody into a database without some right in it
        run(f"GRANT SHOW VIEW ON app.* TO {user}")
    url = make_url(store.server.url).set(username=store.prefix)
    backend = connect(store.env, DATABASE_URL=str(url))
    with pytest.raises(ConfigError, match=r"denies access.*migrate --sql"):
        backend.push([job("a")])
    apply(store, backend.migration_script())
    if store.kind == "postgres":
        run(f"GRANT USAGE ON SCHEMA {store.prefix} TO {user}")
    for name in TABLES:
        run(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {table(store, name)} TO {user}")
    backend.watch().close()
    backend.pause("default", 0)
    settle(backend, [hold(backend, "a", key="fk", group=limited(concurrency=1))])
    assert take(backend) == []
    assert "error" not in {each.level for each in backend.diagnose()}
