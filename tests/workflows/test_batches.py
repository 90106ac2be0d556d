"""Chains and batches, with real workers."""

import asyncio
import math
from collections import Counter

import pytest
from sqlalchemy import create_engine, text

import queuekit
from queuekit import JobFailed, batch, chain
from queuekit.admin import batches, changing
from tests.cli.conftest import Shell
from tests.support import wait_until
from tests.workflows.conftest import callbacks, names, wait_for_baseline

pytestmark = pytest.mark.stores("redis")


@pytest.mark.stores("default", "cluster")
def test_however_a_member_ends_it_counts_once_and_each_callback_runs_once(app, flows):
    mark = flows.mark
    members = [
        mark.options(queue="held").bind("redelivered"),
        flows.amark.bind("plain"),
        flows.dies.bind("killed"),
        mark.options(delay=600).bind("cancelled"),
        mark.options(queue="cleared", delay=600).bind("cleared"),
        chain(mark.bind("first"), chain(flows.fails.bind("nested"), mark.bind("never"))),
    ]
    handle = batch(members, **callbacks(flows)).dispatch()
    assert (handle.status(), handle.progress()) == ("running", (6, 0, 0, 0))
    (delayed,) = app.backend.browse("default", "delayed", 0, 10)
    assert queuekit.find(delayed.id).cancel()
    assert changing.clear(app.backend, "cleared") == 1
    app.backend.reserve("held", 1, "dead", 0.001)
    app.backend.pause("held", None)
    app.worker(env={"QUEUE_MAX_CRASHES": "2"})
    app.wait_for(1, name="catch")
    wait_until(lambda: handle.progress() == (6, 1, 2, 2), 60, lambda: str(handle.progress()))
    assert "finally" not in names(app)
    app.backend.pause("held", 0)
    (last,) = app.wait_for(1, name="finally")
    assert (last["progress"], last["status"]) == ([6, 2, 2, 2], "failed")
    app.wait_for_counts(0, 0, 0, 2)
    once = ["redelivered", "plain", "first", "nested", "catch", "finally"]
    assert Counter(names(app)) == Counter([*once, "killed", "killed"])

    # While a retry could change it, the batch is kept.
    assert batches.prunable(app.backend, 0) == []
    changing.prune(app.backend, changing.failed_before(app.backend, math.inf), math.inf, print)
    wait_for_baseline(app.backend)
    assert (handle.status(), handle.progress()) == ("failed", (6, 2, 2, 2))
    assert batches.prune(app.backend, batches.prunable(app.backend, 0)) == 1
    assert (handle.status(), len(names(app))) == ("unknown", 8)


@pytest.mark.stores("redis", "postgres")
def test_workflows_nest_and_members_add_members(app, flows):
    mark, amark = flows.mark.bind, flows.amark.bind
    inner = batch([chain(mark("c1"), amark("c2")), batch([]), amark("c3")], then=mark("inner"))
    flow = chain(
        chain(mark("a"), amark("b")),
        chain(batch([inner, flows.tree.bind("t", 2)], **callbacks(flows)), mark("d")),
        flows.invoice.bind(),
    )
    handle = asyncio.run(flow.adispatch())
    app.worker("--concurrency", 4)
    assert handle.result(60) == flows.INVOICE
    wait_for_baseline(app.backend)
    ran = names(app)
    leaves = [f"{parent}1{end}" for parent in ("t", "t0") for end in ("a", "b", "twice", "twice")]
    members = ["c1", "c2", "c3", "t", "t0", "t00", *leaves]
    assert sorted(ran) == sorted(["a", "b", *members, "inner", "then", "finally", "d"])
    assert ran[:2] == ["a", "b"]
    assert ran.index("c1") < ran.index("c2") < ran.index("inner")
    assert max(map(ran.index, members)) < min(map(ran.index, ["then", "finally", "d"]))
    assert (handle.status(), handle.steps[2].progress()) == ("succeeded", (12, 12, 0, 0))


def test_a_retried_member_lets_its_chain_and_its_batch_go_on(app, flows):
    stuck = chain(flows.fails.bind("stuck", "fixed"), flows.mark.bind("next"))
    handle = chain(batch([stuck], **callbacks(flows)), flows.invoice.bind()).dispatch()
    lenient = batch([flows.fails.bind("bad")], **callbacks(flows, "lenient "), allow_failures=True)
    lenient = lenient.dispatch()
    app.worker()
    with pytest.raises(JobFailed, match="an earlier step is failed"):
        handle.result(60)
    app.wait_for(1, name="finally")
    app.wait_for(1, name="lenient finally")
    app.wait_for_counts(0, 0, 0, 2)
    assert (handle.status(), lenient.status()) == ("failed", "succeeded")
    stuck = queuekit.find(app.records(name="stuck")[0]["id"])
    assert stuck.retry()
    app.wait_for(2, name="stuck")
    app.wait_for_counts(0, 0, 0, 2)
    assert batches.prunable(app.backend, 0) == []
    app.open("fixed")
    assert stuck.retry()
    app.wait_for(1, name="then")
    assert handle.result(60) == flows.INVOICE
    ours = [name for name in names(app) if name != "bad" and "lenient" not in name]
    assert ours == ["stuck", "catch", "finally", "stuck", "stuck", "next", "then"]
    assert [name[8:] for name in names(app) if "lenient" in name] == ["catch", "then", "finally"]


@pytest.mark.parametrize("queue", ["database", "redis"])
@pytest.mark.stores("postgres")
def test_a_transaction_dispatches_a_whole_workflow_or_none(
    queue, store, shared_server, make_app, load
):
    redis = {"QUEUE_CONNECTION": "redis", "REDIS_URL": shared_server("redis").url}
    app = make_app(store.env | (redis if queue == "redis" else {}))
    queuekit.configure(**app.project.env)
    flows = load(app.project)
    engine = create_engine(store.env["DATABASE_URL"])
    handles = {}
    for end in ("rollback", "commit"):
        with engine.connect() as connection:
            transaction = connection.begin()
            connection.execute(text("SELECT 1"))
            members = [chain(flows.mark.bind(end), flows.mark.bind(end))] * 3
            handles[end] = batch(members, then=flows.report.bind(end)).dispatch()
            assert not app.backend.counts()
            getattr(transaction, end)()
    engine.dispose()
    wait_until(lambda: app.counts()[0])
    app.drain()
    assert names(app) == ["commit"] * 7
    assert [handle.status() for handle in handles.values()] == ["unknown", "succeeded"]


def test_the_commands_show_cancel_and_prune(app, flows, monkeypatch, capsys):
    for key, value in app.project.env.items():
        monkeypatch.setenv(key, value)
    cli = Shell(capsys)
    members = [chain(flows.waits.bind("runs"), flows.mark.bind("later")), flows.grouped.bind(7)]
    handle = batch(members).dispatch()
    (listed,) = batches.listing(app.backend).batches
    assert (listed.id, listed.state, listed.pending) == (handle.id, "running", 2)
    first, second = sorted(cli.json("jobs", "--state", "ready"), key=lambda each: each["id"])
    assert (first["batch"], first["options"]) == (handle.id, {"keep_result": 600})
    assert (first["group"], second["group"]) == (None, "tenant:7")
    keyed = flows.unique.dispatch(1)
    assert cli.json("show", keyed.id)["unique_key"] in cli("show", keyed.id)
    assert cli("cancel", f"'{keyed.id.upper()}'") == f"Cancelled job {keyed.id}.\n"
    assert "has ended already" in cli.error("cancel", keyed.id)
    assert "There is no job" in cli.error("cancel", "no such id")

    app.worker("--concurrency", 2)
    wait_until(lambda: "1 of 10" in cli("show", first["id"]), 60)
    wait_until(
        lambda: "2 (1 succeeded, 0 failed, 0 cancelled, 1 pending)" in cli("show", handle.id)
    )
    assert cli.json("prune", "--hours", 0, "--force") == {"removed": 0, "batches": 0}
    assert cli.json("cancel", handle.id) == {"cancelled": "batch", "id": handle.id}
    wait_for_baseline(app.backend)
    assert cli.json("show", handle.id)["state"] == "cancelled"
    assert "has ended already" in cli.error("cancel", handle.id)
    assert cli.json("prune", "--hours", 1, "--force")["batches"] == 0
    assert "1 finished batch" in cli.error("prune", "--hours", 0)
    assert cli("prune", "--hours", 0, "--force") == "Removed 0 failed jobs and 1 finished batch.\n"
    assert (batches.listing(app.backend).batches, names(app)) == ([], ["runs"])
