"""A store that format 1 has really written is migrated with everything in it."""

import signal
import time
from contextlib import closing

import pytest
import sqlalchemy

import queuekit
from queuekit import metrics
from queuekit.admin.migration import format1, lock
from queuekit.contracts.queues import SCHEDULES
from queuekit.contracts.spec import check_headers
from queuekit.errors import JobFailed
from queuekit.settings.connections import Configuration
from tests.migration.conftest import ran
from tests.servers.waiting import wait_until

KILLED_HALFWAY = """
    import os, signal
    from queuekit.admin.migration import batches, upgrade
    from queuekit.settings.connections import configuration

    convert, calls = batches.Batches._convert, iter(range(8))

    def die_at_last(*arguments):
        if next(calls, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return convert(*arguments)

    batches.Batches._convert = die_at_last
    upgrade.migrate(configuration().connection())
"""
OLD_KINDS = ("batch", "plan", "fates", "result", "once", "signal", "removal", "task", "worker")


@pytest.mark.stores("default", "cluster")
def test_everything_goes_on_where_format_1_stopped(half_done, shop, store, backend, old):
    ids = half_done
    assert shop.python(KILLED_HALFWAY, check=False).returncode == -signal.SIGKILL
    with pytest.raises(queuekit.ConfigError, match="queuekit migrate"):
        backend.counts()
    done = shop.cli("migrate")
    assert f"Migrated {backend.address} to format 2." in done.stdout
    assert "1 closed batch" in done.stdout
    assert not done.stderr
    assert_nothing_is_left_of_format_1(backend, ids)
    assert layout(store, store.prefix) == fresh_layout(store, shop)

    assert statuses(ids["chain"]) == ["succeeded", "ready", "waiting", "waiting"]
    assert statuses(ids["failed chain"]) == ["failed", "waiting"]
    assert statuses(ids["cancelled lease"]) == ["cancelled", "cancelled"]
    assert statuses(ids["outbox cancelled"] + ids["delayed"]) == ["cancelled", "delayed"]
    assert queuekit.find(ids["result"][0]).result(0) == "result"
    with pytest.raises(JobFailed, match="KeyError: 'failed'"):
        queuekit.find(ids["failed"][0]).result(0)
    assert batch(ids["half"][0]) == ("running", 2, 1, 0, 0)
    assert batch(ids["added"][0]) == ("running", 6, 3, 0, 0)
    assert batch(ids["retried"][0]) == ("failed", 2, 1, 1, 0)
    assert batch(ids["closed"][0]) == ("succeeded", 1, 1, 0, 0)
    assert batch(ids["nested"][1]) == ("waiting", 2, 0, 0, 0)
    assert backend.survey().paused == {"paused"}
    buckets = metrics.read(backend, "hour", time.time()).values()
    assert sum(each["default", "old"].done for each in buckets if ("default", "old") in each) == 7

    assert queuekit.find_batch(ids["to cancel"][0]).cancel()
    for name in "failed", "failed chain":
        assert queuekit.find(ids[name][0]).retry()
    (member,) = backend.browse("default", "failed", 0, 10)
    assert queuekit.find(member.id).retry()
    still_old = "import shop; print(shop.unique.dispatch('unique').id); shop.now.dispatch('new')"
    assert shop.python(still_old, env=old).stdout.split() == ids["unique"]
    worker = shop.worker("--processes", 1, "--concurrency", 4)
    missing = {*ids["labels"], "new"}.difference
    wait_until(lambda: not missing(ran(shop)), 30, lambda: f"the jobs {missing(ran(shop))}")
    wait_until_only(backend, {"later", "paused"})
    assert worker.stop() == 0 and "ERROR" not in worker.output

    assert ran(shop) == sorted([*ids["labels"], "new"])
    order = [each.get("ran") for each in shop.records()]
    for labels in ORDERS:
        assert sorted(labels, key=order.index) == labels
    assert [queuekit.find(id).result(0) for id in ids["chain"]] == ["c1", "c2", "c3", "c4"]
    assert batch(ids["added"][0]) == ("succeeded", 6, 6, 0, 0)
    assert batch(ids["retried"][0]) == ("succeeded", 2, 2, 0, 0)
    assert batch(ids["forgotten"][0]) == ("failed", 2, 1, 1, 0)
    assert batch(ids["stopped"][0]) == ("cancelled", 2, 0, 0, 2)
    assert batch(ids["removed"][0]) == ("cancelled", 2, 1, 0, 1)
    assert batch(ids["to cancel"][0]) == ("cancelled", 1, 0, 0, 1)
    assert batch(ids["nested"][1]) == ("succeeded", 2, 2, 0, 0)
    assert [each.outcome for each in queuekit.find(ids["leased"][0]).info().attempts] == [
        "lost",
        "returned",
    ]
    assert {queue: each.ready + each.delayed for queue, each in backend.counts().items()} == {
        SCHEDULES: 0,
        "later": 1,
        "paused": 1,
    }


ORDERS = [
    ["c1", "c2", "c3", "c4"],
    ["line1", "line2"],
    ["n3", "n4", "n5", "t1", "t2"],
    ["n5", "n7", "n8", "last.then"],
    ["n8", "n9"],
    ["b.later", "added.then"],
    ["r1", "retried.then"],
    ["o2", "unopened.then"],
    ["q3", "torn.then"],
    ["z1", "z2", "z3"],
]


def statuses(ids):
    return [queuekit.find(id).status() for id in ids]


def batch(id):
    handle = queuekit.find_batch(id)
    return handle.status(), *handle.progress()


def wait_until_only(backend, queues):
    def is_drained():
        counts = backend.counts()
        later = counts["later"]
        return counts.keys() - {SCHEDULES} == queues and not (
            later.ready or later.running or later.waiting
        )

    wait_until(is_drained, 30, lambda: f"the queues to drain: {backend.counts()}")


def assert_nothing_is_left_of_format_1(backend, ids):
    parts = [format1.PARTS + ids[name][0] for name in ("added", "unpacked")]
    assert not [kind for kind in (*OLD_KINDS, *parts, lock.KIND) if backend.read_records(kind)]
    assert format1.OPENINGS not in backend.counts()
    for queue in backend.counts():
        for state in "ready", "delayed", "waiting", "running", "failed":
            for job in backend.browse(queue, state, 0, 1000):
                check_headers(job.headers or "{}")


def layout(store, prefix):
    """The tables with their columns and indexes. Redis has only the stamps of its format."""
    if store.kind == "redis":
        key = f"{prefix}:{{@}}:meta"
        server = store.server
        node = server.owner_of(server.slot_of(key)) if store.name == "cluster" else server
        return node.execute("HGETALL", key)
    url = store.env["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
    engine = sqlalchemy.create_engine(url.replace("mysql:", "mysql+pymysql:"))
    try:
        found = sqlalchemy.inspect(engine)
        schema = prefix if store.name == "postgres" else None
        aspects = found.get_columns, found.get_pk_constraint, found.get_indexes
        return {
            table.removeprefix(prefix): [
                repr(a(table, schema)).replace(prefix, "") for a in aspects
            ]
            for table in found.get_table_names(schema)
            if schema or table.startswith(prefix)
        }
    finally:
        engine.dispose()


def fresh_layout(store, shop):
    prefix = store.prefix.replace("qk_", "qf_")
    with closing(Configuration(store.env | {"QUEUE_PREFIX": prefix}, shop.path, {})) as fresh:
        fresh.connection().backend.migrate()
    found = layout(store, prefix)
    assert found
    return found
