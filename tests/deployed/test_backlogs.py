"""What a call costs the store does not grow with the jobs that it has no need of."""

from functools import partial
from itertools import count

import psycopg
import pytest

from queuekit.admin import changing
from queuekit.contracts import BATCH_JOBS, Filter, Outcome, Result, Signal, Wait
from queuekit.contracts.batching import batches
from queuekit.testing.conformance.steps import HOUR, QUEUE, job, settle, take
from tests.backends.sql import TABLES, table
from tests.deployed.effort import effort
from tests.support import wait_until

pytestmark = pytest.mark.stores("default", "mysql57", "mysql84")

_numbers = count()


def push(backend, how_many, queue=QUEUE, **fields):
    for batch in batches([job(f"j{next(_numbers):08}", queue, **fields) for _ in range(how_many)]):
        backend.push(batch)


def cycle(backend):
    """Promotes, reserves and settles ten jobs, and looks for more."""
    push(backend, 10, delay=0.001)
    left = 10
    while left:
        held = wait_until(lambda: take(backend, 10))
        settle(backend, held)
        left -= len(held)
    assert take(backend) == []
    backend.survey()


def test_future_jobs_cost_a_reserve_and_a_promotion_nothing(store, backend):
    push(backend, 1000, delay=HOUR)
    cycle(backend)
    few = effort(store, backend, partial(cycle, backend))
    push(backend, 19_000, delay=HOUR)
    assert 0 < effort(store, backend, partial(cycle, backend)) < 3 * few


@pytest.mark.parametrize(
    "wait",
    [Wait(), Wait(seconds=HOUR), Wait(seconds=HOUR, fails=True)],
    ids=["ever", "run", "fail"],
)
def test_waiting_jobs_cost_a_reserve_and_a_survey_nothing(store, backend, wait):
    cycle(backend)
    if store.kind == "postgres":  # The planner now believes that the tables are empty.
        store.server.execute(f"VACUUM ANALYZE {table(store, 'jobs')}")
    push(backend, 1000, wait=wait)
    cycle(backend)
    few = effort(store, backend, partial(cycle, backend))
    push(backend, 19_000, wait=wait)
    assert 0 < effort(store, backend, partial(cycle, backend)) < 3 * few


@pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql57", "mysql84")
def test_no_call_reads_the_rows_that_it_has_no_need_of(store, backend):
    def fill(count):
        for _ in range(count // BATCH_JOBS):
            jobs = [job(f"j{next(_numbers):08}", wait=Wait(9)) for _ in range(BATCH_JOBS)]
            signals = [Signal(QUEUE, each.id, "name") for each in jobs]
            results = [Result(each.id, b"", HOUR) for each in jobs]
            settle(backend, jobs=jobs, signals=signals, results=results)
            push(backend, BATCH_JOBS, failed=True)
            push(backend, BATCH_JOBS, "other", group="g")
        cursor = ""  # It ends up near the oldest failed job, behind all the others.
        for _ in range(backend.counts()[QUEUE].failed // 900):
            cursor = backend.scan(QUEUE, "failed", Filter(), 900, cursor).cursor
        return cursor

    def work():
        id = f"j{next(_numbers):08}"
        backend.push([job(id, wait=Wait())])
        backend.signal([Signal(QUEUE, id, "first"), Signal(QUEUE, id, "second")])
        assert len(backend.read_signals(QUEUE, [id]).items) == 2
        settle(backend, [], [Outcome(take(backend)[0], "release")], consumed=[(id, "first")])
        settle(backend, take(backend), results=[Result(id, b"", HOUR, exclusive=True)])
        assert backend.read_results([id]) and not backend.expire_results()
        backend.push([job(id)])
        backend.signal([Signal(QUEUE, id, "first")])
        settle(backend, take(backend))
        assert backend.cancel(QUEUE, [id], ["ready"]) == []
        assert len(backend.scan(QUEUE, "failed", Filter(), 5, cursor).items) == 5
        assert len(backend.scan(QUEUE, "waiting", Filter(), 5).items) == 5
        assert len(backend.browse(QUEUE, "failed", 0, 5)) == 5
        assert backend.scan(QUEUE, "running", Filter(), 5).items == []

    backend.migrate()
    if store.kind == "postgres":  # The planner now believes that the tables are empty.
        store.server.execute(f"VACUUM ANALYZE {', '.join(table(store, name) for name in TABLES)}")
    cursor = fill(BATCH_JOBS)
    few = effort(store, backend, work)
    cursor = fill(7 * BATCH_JOBS)
    assert 0 < effort(store, backend, work) < 2 * few


@pytest.mark.parametrize("state", ["due", "expired"])
def test_one_reserve_brings_back_only_a_batch(store, backend, state):
    def first_reserve(queue, jobs):
        if state == "due":
            push(backend, jobs, queue, delay=0.001)
        else:
            push(backend, jobs, queue)
            for held in list(iter(partial(take, backend, queue=queue), [])):
                backend.renew(held, 0.001)
        wait_until(lambda: backend.counts()[queue].ready == jobs)
        return effort(store, backend, lambda: take(backend, 1, queue=queue)[0])

    few = first_reserve("few", 2000)
    assert 0 < first_reserve("many", 8000) < 2 * few


def test_reclaim_retry_and_clear_change_a_batch_at_a_time(store, backend, monkeypatch):
    jobs, changed = 2500, []
    push(backend, jobs)
    push(backend, jobs, failed=True, at=1.0)
    for number in range(3):
        backend.reserve(QUEUE, BATCH_JOBS, f"dead{number}", HOUR)

    # Each of these calls is one script or one transaction.
    owner, name = (backend._store, "run") if store.kind == "redis" else (backend, "_run")
    run = getattr(owner, name)

    def observed(*args):
        result = run(*args)
        if isinstance(result, int | set | list):
            changed.append(result if isinstance(result, int) else len(result))
        return result

    monkeypatch.setattr(owner, name, observed)
    assert backend.reclaim(QUEUE, "dead", crashed=True) == jobs
    assert changing.retry_all(backend) == jobs
    assert changing.clear(backend, QUEUE) == 2 * jobs
    assert max(changed) == BATCH_JOBS
    assert backend.counts() == {}


@pytest.mark.stores("postgres", "postgres18")
def test_reserves_recover_when_an_old_snapshot_is_released(store, backend):
    def cost():
        return effort(store, backend, partial(cycle, backend))

    cycle(backend)
    fresh = cost()
    with psycopg.connect(store.server.url) as report:
        report.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        report.execute("SELECT 1")
        for _ in range(5):
            push(backend, BATCH_JOBS)
            settle(backend, take(backend))
        assert cost() > fresh + 5000
    wait_until(lambda: cost() < 3 * fresh)  # with no vacuum: scans mark what they find dead


@pytest.mark.stores("postgres", "postgres18")
def test_a_worker_vacuums_away_the_jobs_that_it_has_ended(store, backend):
    def vacuums_after_more_jobs():
        push(backend, BATCH_JOBS)
        settle(backend, take(backend))
        return store.server.execute(f"SELECT pg_stat_get_vacuum_count('{jobs}'::regclass)")[0][0]

    jobs = table(store, "jobs")
    wait_until(vacuums_after_more_jobs, 60)
    assert backend.counts() == {}
