"""Workers and producers of format 1 that are still running when a store is, or was, migrated."""

import pytest

import queuekit
from queuekit.admin import doctor
from queuekit.admin.migration import batches, upgrade
from queuekit.admin.migration.lock import Lock
from queuekit.contracts import Attempts, Outcome, Settlement
from queuekit.contracts.queues import SCHEDULES
from queuekit.execution.headers import OTHER_RELEASE
from queuekit.liveness.heartbeats import live_workers
from queuekit.settings.connections import configuration
from tests.migration.conftest import ran
from tests.servers.waiting import wait_until

# It pushes the jobs of two batches in two halves, as a failover or a slow producer can.
PRODUCER = """
    import pathlib, time
    from unittest.mock import patch
    from queuekit import batch, chain
    from queuekit.settings.connections import configuration
    from shop import later, now

    store, held = configuration().connection().backend, []

    def in_halves(name, first):
        members = [now.bind(f"{name}1"), chain(later.bind(f"{name}2"), now.bind(f"{name}3"))]
        with patch.object(store, "push", return_value={}) as push:
            batch(members, then=now.bind(f"{name}.then")).dispatch()
        (jobs,) = push.call_args.args
        store.push([job for n, job in enumerate(jobs) if n in first])
        held.extend(job for n, job in enumerate(jobs) if n not in first)

    now.dispatch("plain")
    failing = chain(later.options(queue="unserved").bind("f1"), now.bind("f2")).dispatch()
    chain(now.bind("c1"), batch([now.bind("c2")], then=later.bind("c3"))).dispatch()
    in_halves("opening last", [0, 1])
    in_halves("member last", [0, 2])
    print("Half of it is stored")
    while not pathlib.Path("go on").exists():
        time.sleep(0.02)
    store.push(held)
"""


def migrate():
    return upgrade.migrate(configuration().connection())[0]


def errors():
    found = doctor.examine(configuration().connection(), None)
    return [f"{each.text} {each.fix}" for each in found if each.level == "error"]


@pytest.mark.stores("redis", "postgres")
def test_the_workflows_of_an_old_producer_are_reported_and_then_taken_in(shop, backend, old):
    assert not migrate().converted
    producer = shop.spawn(PRODUCER, env=old)
    producer.wait_for_output("Half of it is stored")
    worker = shop.worker("--queue", "default", "--queue", "later", "--processes", 1)
    worker.wait_for_output("has dispatched batches, which this worker cannot run. Run `queuekit mi")
    worker.wait_for_output("If that is an older one, run `queuekit migrate`")
    shop.wait_for(1, ran="plain")
    (error,) = errors()
    assert "has dispatched chains or batches" in error and "Run `queuekit migrate`" in error
    # This is what a worker does to such a job after an hour.
    (held,) = backend.reserve("unserved", 1, "token", 60).jobs
    failure = Outcome(held, "fail", Attempts(error=f"{OTHER_RELEASE} (unknown field `once`)."))
    assert not backend.settle(Settlement("unserved", outcomes=[failure]))

    assert migrate().left == 2, "The members wait for their opening."
    shop.wait_for(1, ran="c3")
    shop.wait_for(1, ran="member last1")
    assert queuekit.find(held.id).status() == "ready"
    (shop.path / "go on").touch()
    assert producer.wait() == 0
    assert migrate().left == 0
    shop.worker("--queue", "unserved", "--processes", 1)
    ends = "1", "2", "3", ".then"
    labels = [name + end for name in ("opening last", "member last") for end in ends]
    labels += ["plain", "f1", "f2", "c1", "c2", "c3"]
    wait_until(
        lambda: backend.counts().keys() <= {SCHEDULES},
        30,
        lambda: f"the queues: {backend.counts()}",
    )
    assert ran(shop) == sorted(labels)
    assert not errors() and not migrate().converted


@pytest.mark.stores("redis")
def test_an_old_worker_is_refused_before_a_migration_and_reported_after_it(shop, backend, old):
    shop.python("import shop; shop.now.dispatch('before')", env=old)
    worker = shop.worker("--processes", 1, env=old)
    shop.wait_for(1, ran="before")
    refusal = shop.cli("migrate", check=False)
    assert refusal.returncode == 1 and f":{worker.pid}. Stop them" in refusal.stderr
    assert "queuekit migrate" in shop.cli("stats", check=False).stderr, "It is never automatic."
    assert worker.stop() == 0
    assert migrate().was_format_1

    worker = shop.worker("--processes", 1, env=old)
    wait_until(lambda: live_workers(backend), 30, "the old worker")
    complaint = f":{worker.pid} runs an earlier release"
    shop.worker("--processes", 1).wait_for_output(complaint)
    (error,) = errors()
    assert complaint in error
    with pytest.raises(queuekit.ConfigError, match="Stop them"):
        migrate()


@pytest.mark.stores("sqlite")
def test_what_is_damaged_or_incomplete_holds_up_nothing_else(shop, backend, old, monkeypatch):
    code = """
        from queuekit import batch, chain
        from queuekit.contracts import Envelope
        from queuekit.settings.connections import configuration
        from shop import now

        store = configuration().connection().backend
        lost = batch([chain(now.bind("a"), now.bind("b"))], then=now.bind("never")).dispatch()
        store.remove("@workflow", "ready", [lost.id])
        steps = Envelope("d" * 32, "default", "shop.now", b'{"label":"c"}', '{"rest":"AAAA"}')
        store.push([steps, Envelope("e" * 32, "@workflow", "batch", b"junk")])
        store.write_record("result", "f" * 32, b"junk", 600)
        chain(now.bind("x"), now.bind("y")).dispatch()
    """
    shop.python(code, env=old)
    done = shop.cli("migrate")
    for text in "The steps after ddd", "The opening of the batch eee", "The result of fff":
        assert text in done.stderr
    assert "1 job in sqlite" in done.stderr and "Run this again" in done.stderr
    monkeypatch.setattr(batches, "GIVE_UP_AFTER", -60)
    report = migrate()
    assert report.left == 0 and "never stored whole" in report.warnings[0]
    shop.cli("work", "--stop-when-empty", "--processes", 1)
    assert ran(shop) == ["a", "b", "x", "y"]
    assert [job.id for job in backend.browse("default", "failed", 0, 9)] == ["d" * 32]


@pytest.mark.stores("sqlite")
def test_a_failover_store_that_cannot_be_read_is_an_error_after_the_rest_is_done(shop, old):
    shop.python("import shop; shop.now.dispatch('a')", env=old)
    (shop.path / "spare.db").write_text("This is no database. " * 100)
    done = shop.cli("migrate", check=False)
    assert done.returncode == 1 and "Jobs may be waiting in the spare connection" in done.stderr
    assert "to format 2." in done.stdout


@pytest.mark.stores("sqlite")
def test_a_second_migration_waits_for_the_first(shop, backend):
    with Lock(backend):
        second = shop.start("-m", "queuekit", "migrate")
        second.wait_for_output("Waiting for the migration that")
    assert second.wait() == 0 and "is up to date" in second.output
