"""SQL servers as they are set up and used by others."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import make_url

from queuekit.contracts import Conflicts, Outcome
from queuekit.testing.conformance.steps import job, numbered, settle, take, try_settle
from tests.backends.sql import TABLES, engine_of, table
from tests.backends.test_sql_locks import lock, wait_for_waiters
from tests.support import wait_until


@pytest.mark.stores("postgres", "mariadb", "mysql57", "mysql84")
def test_a_worker_needs_no_right_to_change_the_schema(store, backend, make_app):
    backend.migrate()
    run, password = store.server.execute, "p@ss/w:rd"
    if store.kind == "postgres":
        user = store.prefix
        run(f"CREATE USER {user} PASSWORD '{password}'")
        run(f"GRANT USAGE ON SCHEMA {store.prefix} TO {user}")
    else:
        user = f"{store.prefix}@localhost"
        run(f"CREATE USER {user} IDENTIFIED BY '{password}'")
    for name in TABLES:
        run(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {table(store, name)} TO {user}")
    url = make_url(store.server.url).set(username=store.prefix, password=password)
    app = make_app(store.env | {"DATABASE_URL": url.render_as_string(hide_password=False)})

    app.backend.migrate()
    app.send("flaky", failures=1)
    app.send("giving_up")
    output = app.drain().output
    assert len(app.records(event="end")) == 1
    assert app.counts() == (0, 0, 0, 1)
    assert "denies" not in output and "w:rd" not in output and "w%3Ard" not in output


@pytest.mark.stores("mariadb", "mariadb-plain", "mysql57", "mysql84")
def test_no_deadlock_on_a_nearly_empty_table_reaches_a_caller(store, connect):
    env = store.env | {"DATABASE_URL": f"{store.server.url}?ssl_disabled=true"}
    backends = [connect(env, DATABASE_TIMEOUT="120") for _ in range(2)]

    def produce_and_work(number):
        backend, ran = backends[number % 2], []
        for id in numbered(25):
            backend.push([job(f"{id}t{number}", priority=number % 3)])
            held = take(backend, 2)
            assert backend.renew(held, 3600) == set()
            settle(backend, held)
            ran += [each.id for each in held]
        return ran

    with ThreadPoolExecutor(12) as pool:
        ran = [id for ids in pool.map(produce_and_work, range(12)) for id in ids]
    ran += [each.id for each in take(backends[0])]
    assert len(ran) == len(set(ran)) == 300


@pytest.mark.stores("postgres", "postgres18")
def test_a_worker_starts_and_works_during_pg_dump(store, app):
    app.send_many("quick", [{}] * 3)
    ballast = f"{store.prefix}.ballast"
    store.server.execute(f"CREATE TABLE {ballast} AS SELECT generate_series(1, 100000)")
    dumping = (
        "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE granted AND "
        f"application_name = 'pg_dump' AND relation = '{table(store, 'jobs')}'::regclass"
    )
    command = [store.server.program.with_name("pg_dump"), "-n", store.prefix, store.server.url]
    # Nobody reads its output yet, so it keeps its snapshot and its locks.
    with subprocess.Popen(command, stdout=subprocess.PIPE) as dump:
        wait_until(lambda: store.server.execute(dumping))
        app.drain()
        app.backend.migrate()
        assert len(app.records(event="end")) == 3
        assert store.server.execute(dumping)
        assert dump.communicate()[0].count(b"jobs.quick") == 3


@pytest.mark.stores("postgres", "postgres18")
def test_a_workers_renewal_and_settle_do_not_deadlock(store, connect, monkeypatch):
    """PostgreSQL takes a second to notice a deadlock, and renewals pile up behind it."""
    backend, errors = connect(store.env, DATABASE_TIMEOUT="120"), []
    backend.push([job(id) for id in "abc"])
    a, b, c = take(backend)
    classify = backend._dialect.fault
    monkeypatch.setattr(backend._dialect, "fault", lambda e: errors.append(e) or classify(e))
    with ThreadPoolExecutor() as pool, engine_of(store.server.url) as engine:
        with engine.begin() as gate:
            lock(gate, store, "b")
            renewed = pool.submit(backend.renew, [a, b, c], 3600)  # has a, and will need c
            wait_for_waiters(store, 1)
            settled = pool.submit(try_settle, backend, [c], [Outcome(a, "release")])
            wait_for_waiters(store, 2)
        assert (renewed.result(), settled.result(), errors) == (set(), Conflicts(), [])
