from concurrent.futures import ThreadPoolExecutor

import pytest

from queuekit.contracts import Signal, Wait
from queuekit.testing.conformance.steps import QUEUE, ids, job, numbered, take, try_settle
from queuekit_sql.dialects import Fault
from queuekit_sql.dialects.mysql import honours_skip_locked
from tests.backends.sql import engine_of, table
from tests.support import wait_until


def lock(connection, store, id):
    query = f"SELECT id FROM {table(store, 'jobs')} WHERE id = '{id}' FOR UPDATE"
    return connection.exec_driver_sql(query).scalar()


def wait_for_waiters(store, count):
    query = "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'"
    if store.kind == "postgres":
        query = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    wait_until(lambda: int(store.server.execute(query)[0][-1]) == count)


@pytest.mark.parametrize(
    ("version", "skips"),
    [
        ("5.7.44-log", False),
        ("8.0.0-dmr", False),
        ("8.0.1", True),
        ("8.4.3-0ubuntu0.24.04.1", True),
        ("10.5.27-MariaDB-ubu2004", False),
        ("5.5.5-10.6.0-MariaDB", True),
        ("11.4.2-MariaDB", True),
        ("8.0.11-TiDB-v7.5.0", False),
        ("8.0.30-Vitess", False),
    ],
)
def test_skip_locked_is_chosen_by_version(version, skips):
    assert honours_skip_locked(version) is skips


@pytest.mark.stores("postgres", "mariadb", "postgres-plain", "mariadb-plain", "mysql57", "mysql84")
def test_a_locked_job_is_skipped_or_waited_for(store, connect):
    skips = store.name in ("postgres", "mariadb", "mysql84")
    backend = connect(store.env, DATABASE_TIMEOUT="120")
    backend.push([job("a"), job("b")])
    (locks,) = [each.text for each in backend.diagnose() if each.topic == "locks"]
    assert ("SKIP LOCKED" in locks) is skips
    with ThreadPoolExecutor() as pool, engine_of(store.server.url) as engine:
        with engine.begin() as rival:
            lock(rival, store, "a")
            taken = pool.submit(take, backend, 1)
            wait_until(taken.done) if skips else wait_for_waiters(store, 1)
        assert ids(taken.result()) == ["b" if skips else "a"]


@pytest.mark.stores("postgres", "mariadb", "mysql57")
def test_a_deadlock_is_retried(store, connect, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c deadlock_timeout=20ms")
    backend = connect(store.env, DATABASE_TIMEOUT="120")
    backend.push([job("a"), job("b"), *(job(id, "other") for id in numbered(50))])
    held, faults, classify = take(backend), [], backend._dialect.fault
    monkeypatch.setattr(
        backend._dialect, "fault", lambda error: faults.append(classify(error)) or faults[-1]
    )
    with (
        ThreadPoolExecutor() as pool,
        engine_of(store.server.url, isolation_level="READ COMMITTED") as engine,
        engine.connect() as rival,
        engine.connect() as gate,
    ):
        # PostgreSQL aborts whoever looks for a deadlock first, and InnoDB whoever has done least.
        if store.kind == "postgres":
            rival.exec_driver_sql("SET deadlock_timeout = '10min'")
        rival.exec_driver_sql(f"DELETE FROM {table(store, 'jobs')} WHERE queue = 'other'")
        lock(rival, store, "b")
        lock(gate, store, "a")
        settled = pool.submit(try_settle, backend, held)
        wait_for_waiters(store, 1)
        locked = pool.submit(lock, rival, store, "a")
        wait_for_waiters(store, 2)
        gate.commit()
        assert locked.result() == "a"
        rival.commit()
        assert not settled.result()
    assert set(faults) == {Fault.CONFLICT}
    assert backend.counts() == {}


@pytest.mark.stores("postgres", "mariadb", "mysql57")
def test_a_settlement_that_waits_for_a_frozen_client_lets_renewals_pass(store, connect):
    backend = connect(store.env, DATABASE_TIMEOUT="600", QUEUE_VISIBILITY_TIMEOUT_SECONDS="3")
    backend.push([job("a"), job("b"), job("next", wait=Wait())])
    held = take(backend)
    with ThreadPoolExecutor() as pool, engine_of(store.server.url) as engine:
        with engine.begin() as frozen:
            lock(frozen, store, "next")
            settled = pool.submit(try_settle, backend, held[:1], signals=[Signal(QUEUE, "next")])
            wait_for_waiters(store, 1)
            assert pool.submit(backend.renew, held, 3).result(30) == set()
            assert not settled.done()
        assert not settled.result()
    assert "next" in ids(take(backend))
