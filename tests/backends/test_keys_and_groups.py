"""What keys and groups leave in a store, and what they cost it."""

import random
import re
from contextlib import contextmanager

import pytest

from queuekit.contracts import Outcome, Signal, Wait
from queuekit.testing.conformance.keys import ENDINGS
from queuekit.testing.conformance.steps import (
    FUTURE,
    QUEUE,
    STATES,
    eventually,
    exhaust,
    ids,
    job,
    limited,
    listed,
    numbered,
    push_all,
    settle,
    stored,
    take,
    take_all,
)
from tests.backends.sql import engine_of, table, transaction

GROUPS = [
    "",
    "free",
    limited("slots", concurrency=1),
    limited("ordered", concurrency=1, ordered=1),
    limited("windows", rate=100, rate_seconds=0.05, errors=100, errors_seconds=0.05),
]


def leftovers(store):
    run = store.server.execute
    if store.kind == "redis":
        keys = run("KEYS", f"{store.prefix}:*")
        return [key for key in keys if not key.endswith((":meta", ":queues"))]
    queries = [
        f"SELECT id FROM {table(store, 'jobs')}",
        f"SELECT id FROM {table(store, 'holders')}",
        f"SELECT id FROM {table(store, 'cancellations')}",
        f"SELECT name FROM {table(store, 'signals')}",
        f"SELECT id FROM {table(store, 'groups')} WHERE id <> '-'",
    ]
    return list(run(" UNION ALL ".join(queries)))


def test_every_ending_leaves_only_the_baseline(store, backend):
    def back_to_baseline():
        backend.remove(QUEUE, "failed", listed(backend, "failed"))
        eventually(lambda: exhaust(backend).wait is None)
        return leftovers(store) == [] and backend.survey().waits == backend.counts() == {}

    jobs = [job(f"j{n}", key=f"{'sdf'[n % 3]}k{n}", group=group) for n, group in enumerate(GROUPS)]
    for name, end in ENDINGS.items():
        backend.push(jobs)
        assert leftovers(store)
        while held := take(backend, 1):
            end(backend, held[0])
        assert back_to_baseline(), name

    backend.push(jobs)
    backend.push([job("x" + each.id, key="d" + each.key[1:], at=FUTURE) for each in jobs])
    backend.push([job(each.id, key="sother" + each.id) for each in jobs])
    for state in "ready", "delayed":
        backend.remove(QUEUE, state, ids(jobs))
    assert back_to_baseline()

    backend.push(jobs)
    settle(backend, [], [Outcome(each, "fail") for each in take_all(backend)])
    backend.push(jobs)
    backend.revive(QUEUE, dict.fromkeys(ids(jobs)))
    settle(backend, take_all(backend))
    assert back_to_baseline()


@pytest.mark.stores("sqlite", "postgres", "mariadb", "mysql57")
@pytest.mark.parametrize("seed", range(3))
def test_signals_and_cancellations_leave_no_row_behind(store, backend, seed):
    draw, names = random.Random(seed), numbered(8)

    def some_job(id):
        key = draw.choice(["", "sa", "da", "fa", "db", "fb"])
        return job(id, key=key, wait=draw.choice([None, Wait(), Wait(2)]))

    held = []
    for _ in range(60):
        id = draw.choice(names)
        backend.push([some_job(id), some_job(draw.choice(names))])
        backend.signal([Signal(QUEUE, each, draw.choice("xy")) for each in draw.sample(names, 3)])
        held += take(backend, 1)
        backend.cancel(QUEUE, [id] if draw.random() < 0.3 else [], STATES)
        if len(held) > 1:
            lease = held.pop(0)
            lease.cancelled = stored(backend, lease.id).cancelled
            outcomes = [
                Outcome(lease, "replace", successor=some_job(lease.id)),
                Outcome(lease, "wait", wait=Wait(2)),
                Outcome(lease, "fail"),
            ]
            if draw.random() < 0.5:
                settle(backend, [lease])
            else:
                settle(backend, [], [draw.choice(outcomes)], consumed=[(lease.id, "x")])
    backend.reclaim(QUEUE, "", crashed=False)
    settle(backend, removed=ids(backend.find(names)))
    assert leftovers(store) == []


@contextmanager
def metered(store, connect):
    """A backend, and a count of the store's commands, steps or rows read so far."""
    run = store.server.execute
    if store.kind == "redis":
        counter = re.compile(r"total_commands_processed:(\d+)")
        yield connect(store.env), lambda: int(counter.search(run("INFO", "stats"))[1])
        return
    with engine_of(store.server.url, pool_size=1, max_overflow=0) as engine:
        steps = []

        def work():
            with engine.connect() as connection:
                if store.kind == "sqlite":
                    connection.connection.set_progress_handler(lambda: steps.append(1), 10)
                    return len(steps)
                if store.kind == "mysql":
                    return sum(int(n) for _, n in run("SHOW GLOBAL STATUS LIKE 'Handler_read%'"))
                connection.exec_driver_sql("SELECT pg_stat_force_next_flush()")
                connection.commit()
            ((rows,),) = run(
                "SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class "
                f"WHERE relnamespace = '{store.prefix}'::regnamespace"
            )
            return rows

        yield connect(store.env, {"engine": engine}), work


def test_a_backlog_behind_a_full_group_costs_a_reserve_nothing(store, connect):
    full = limited(concurrency=1)
    with metered(store, connect) as (backend, work):
        backend.push([job("gone")])
        settle(backend, take(backend))
        if store.kind == "postgres":  # The planner now believes that the tables are empty.
            names = ", ".join(table(store, name) for name in ("jobs", "groups", "holders"))
            store.server.execute(f"VACUUM ANALYZE {names}")
        push_all(backend, [job(f"j{n:06}", group=full) for n in range(100_000)])
        held = take_all(backend)
        before = work()
        assert take(backend) == []
        assert backend.survey().waits[QUEUE] > 0
        backend.push([job("a"), job("b", group="other", key="sk")])
        assert sorted(ids(take_all(backend))) == ["a", "b"]
        settle(backend, held)
        assert ids(take_all(backend)) == ["j000001"]
        assert 0 < work() - before < 2000


@pytest.mark.stores("mariadb", "mysql57")
def test_a_transaction_with_an_old_snapshot_sees_who_holds_a_key(store, backend):
    backend.push([job("a", key="s1")])
    with transaction(store, backend, "REPEATABLE READ") as push:
        assert ids(take(backend)) == ["a"]
        backend.push([job("b", key="s2"), job("c", key="d3")])
        push(job("x", key="s1"), job("y", key="s2"), job("z", key="d3"))
    assert (sorted(listed(backend, "ready")), stored(backend, "c").payload) == ([*"bcx"], b"z")


@pytest.mark.stores("postgres", "mariadb")
def test_a_holder_starts_only_after_its_duplicates_transaction(store, backend):
    backend.push([job("a", key="s1")])
    with transaction(store, backend, "READ COMMITTED") as push:
        push(job("b", key="s1"))
        assert take(backend) == []
    assert ids(take(backend)) == ["a"]
