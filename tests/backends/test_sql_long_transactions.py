"""A transaction that stays open elsewhere in PostgreSQL, as a backup's does."""

import time
from contextlib import closing

import psycopg
import pytest

from queuekit.contracts import Outcome, Settlement
from queuekit.testing.conformance.steps import QUEUE, ids, job, take
from tests.backends.sql import table
from tests.support import wait_until

pytestmark = pytest.mark.stores("postgres")

PASSED = 40_000


@pytest.fixture
def backup(store, backend):
    """It was open while many jobs passed, and the backend has noticed."""
    backend.migrate()
    jobs = table(store, "jobs")
    with closing(psycopg.connect(store.server.url)) as connection:
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        store.server.execute(
            f"INSERT INTO {jobs} (id, queue, state, nice, at, ready_at, name, payload)"
            f" SELECT n, '{QUEUE}', n % 3, -5 * (n % 6 = 0)::int, n, n, 'x', ''"
            f" FROM generate_series(1, {PASSED}) AS n;"
            f"DELETE FROM {jobs}; SELECT pg_stat_force_next_flush()"
        )
        wait_until(lambda: not take(backend) and uses_floors(backend))
        yield connection


def uses_floors(backend):
    return QUEUE in backend._parts.leasing._floors


def rows_stepped_over(backend, work):
    """How many index entries the server hands to the backend's queries."""

    def count(session):
        session.raw("SELECT pg_stat_force_next_flush()")
        name = f"{backend._dialect.prefix}.jobs_line"
        return session.raw(f"SELECT pg_stat_get_tuples_returned('{name}'::regclass)")[0][0]

    before = backend._database.run(count)
    work()
    return backend._database.run(count) - before


def test_jobs_do_not_step_over_the_dead_ones(backend, backup):
    def one_job():
        backend.push([job("a"), job("b", priority=5)])
        held = take(backend)
        assert ids(held) == ["b", "a"]
        backend.settle(Settlement(QUEUE, done=held))
        assert not backend.survey().waits

    assert min(rows_stepped_over(backend, one_job) for _ in range(10)) < PASSED / 100


def test_priorities_limits_and_delays_hold(backend, backup):
    backend.push([job("low", priority=-100), job("a"), job("b"), job("top", priority=100)])
    backend.push([job("later", delay=0.2, priority=7), job("never", delay=3600)])
    assert backend.survey().waits == {QUEUE: 0}
    assert ids(take(backend, 2)) == ["top", "a"]
    taken = []
    wait_until(lambda: taken.extend(ids(take(backend))) or "later" in taken)
    assert sorted(taken) == ["b", "later", "low"]


def test_a_job_that_this_worker_hands_back_keeps_its_place(backend, backup):
    backend.push([job("old", at=time.time() - 60)])
    held = wait_until(lambda: take(backend))
    backend.push([job("new")])
    assert ids(take(backend)) == ["new"]
    backend.push([job("newer")])
    backend.settle(Settlement(QUEUE, outcomes=[Outcome(held[0], "release")]))
    assert ids(take(backend)) == ["old", "newer"]


def test_a_lost_lease_and_a_job_below_the_floor_are_found(store, backend, connect, backup):
    other = connect(store.env)
    other.push([job("lost"), job("elsewhere", "other")])
    assert other.reserve(QUEUE, 1, "gone", 0.2).jobs
    other.push([job("slow", at=time.time() - 60)])
    taken = []
    wait_until(lambda: taken.extend(ids(take(backend))) or len(taken) == 2)
    assert sorted(taken) == ["lost", "slow"]
    wait_until(lambda: "other" in backend.survey().waits)


def test_the_usual_queries_return_once_it_has_ended(backend, backup):
    backup.rollback()
    wait_until(lambda: not take(backend) and not uses_floors(backend))
