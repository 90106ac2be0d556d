"""Workflows in a store that has no room, or damaged data."""

import pytest
from msgspec.structs import replace

import queuekit
from queuekit import BackendFull
from queuekit.contracts import Envelope, Signal, Wait
from queuekit.contracts.workflow import Span
from queuekit.ids import new_id
from queuekit.lifecycle import starting
from tests.support import wait_until
from tests.workflows.conftest import names, wait_for_baseline

pytestmark = pytest.mark.stores("redis")


def test_a_full_redis_drains_its_chains_and_batches(own_store, make_app):
    app = make_app(own_store.env)
    app.project.python(
        """
        from jobs import quick
        from queuekit import batch, chain
        steps = (chain(quick.bind(1), quick.options(queue="new").bind(2)) for _ in range(20))
        batch(steps, then=quick.bind(3)).dispatch()
        """
    )
    own_store.server.execute("CONFIG", "SET", "maxmemory", "1")
    app.drain()
    assert sorted(record["n"] for record in app.records()) == [1] * 20 + [2] * 20 + [3]
    assert app.backend.counts() == {}


def test_a_damaged_batch_holds_up_only_its_own_batch(app):
    damaged = app.project.python(
        """
        from jobs import quick
        from queuekit import batch
        print(batch([quick.bind(1)], then=quick.bind(2)).dispatch().id)
        batch([quick.bind(3)], then=quick.bind(4)).dispatch()
        """
    ).stdout.strip()
    app.backend.signal([Signal("@side:default", damaged, "!state", b"broken")])
    app.drain()
    assert sorted(record["n"] for record in app.records()) == [1, 3, 4]
    (kept,) = app.backend.browse("@side:default", "failed", 0, 10)
    assert kept.attempts.error.startswith("Corrupt batch")
    assert f"queuekit forget {damaged}" in " ".join(app.cli("doctor", check=False).stdout.split())
    app.cli("forget", damaged)
    assert app.backend.counts() == {}


def test_prune_deletes_a_workflow_whose_guard_has_failed(app):
    span = Span(new_id()[:24] + "0" * 8, 2)
    guard = replace(starting.guard_of("default", span), wait=Wait(seconds=0, fails=True))
    steps = [Envelope(id, "default", "jobs.quick", b"{}", wait=Wait()) for id in span.ids()]
    app.backend.push([guard, *steps])
    assert "never stored whole" in " ".join(app.cli("doctor", check=False).stdout.split())
    app.cli("prune", "--hours", 1, "--force")
    assert app.backend.counts()["default"].waiting == 2
    app.cli("prune", "--hours", 0, "--force")
    assert app.backend.counts() == {}


def test_damaged_headers_fail_only_their_own_job(app):
    ids = app.send_many("quick", [{"n": 1}, {"n": 2}])
    (good,) = app.backend.find(ids[:1])
    app.backend.push([Envelope("damaged", "default", good.name, good.payload, '{"place":{"ne')])
    app.drain()
    assert sorted(record["n"] for record in app.records()) == [1, 2]
    assert app.job("damaged").attempts.error.count("Corrupt headers") == 1
    assert app.counts() == (0, 0, 0, 1)


def test_kept_results_stay_within_a_full_redis_and_no_job_runs_twice(own_store, make_app, load):
    app = make_app(own_store.env)
    queuekit.configure(**app.project.env)
    flows, server = load(app.project), own_store.server
    handles = queuekit.dispatch_many([flows.bulky.bind(200_000)] * 150)
    server.execute("CONFIG", "SET", "maxmemory", 10 << 20)
    worker = app.worker()
    worker.wait_for_output("holds its finished jobs until there is room", 60)
    with pytest.raises(BackendFull, match="results"):
        flows.mark.dispatch("refused")
    assert sum(handle.status() == "succeeded" for handle in handles) < 70
    server.execute("CONFIG", "SET", "maxmemory", 0)
    wait_for_baseline(app.backend)
    assert {len(handle.result(0)) for handle in handles} == {200_000}
    assert worker.stop() == 0
    assert "Stopped after 150 jobs" in worker.output


def test_an_on_failure_job_waits_for_its_store_and_holds_up_no_other(
    store, own_store, make_app, load
):
    other = {"QUEUE_OTHER_CONNECTION": "redis", "REDIS_OTHER_URL": own_store.env["REDIS_URL"]}
    app = make_app(store.env | other)
    queuekit.configure(**app.project.env)
    flows = load(app.project)
    own_store.server.stop()
    queuekit.dispatch_many([flows.alarming.bind()] * 3 + [flows.mark.bind("plain")] * 3)
    worker = app.worker()
    worker.wait_for_output("flows.alarm cannot be dispatched yet", 60)
    app.wait_for_counts(0, 0, 0, 3)
    own_store.server.start()
    wait_until(lambda: app.backend.counts().keys() == {"default"}, 60)
    app.drain("--connection", "other")
    assert names(app) == ["plain"] * 3 + ["alarm"] * 3
