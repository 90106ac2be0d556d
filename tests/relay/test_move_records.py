"""What `move` carries besides plain jobs, between real stores."""

import time

import pytest

from queuekit import batch, chain, find, find_batch
from queuekit.admin import moving
from queuekit.contracts import BATCH_JOBS, Envelope, Result, Settlement, Signal, Wait
from queuekit.contracts.batching import chunks
from queuekit.history.reading import HistoryReader
from queuekit.lifecycle import once, results
from queuekit.lifecycle.results import Kept, Value
from tests.dispatch.in_process import root  # noqa: F401
from tests.support import wait_until
from tests.workflows.conftest import callbacks, load, names, wait_for_baseline  # noqa: F401

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def app(redis, make_app):
    return make_app(redis.env)


@pytest.fixture
def flows(app, configure, load):  # noqa: F811
    configure(app.project.env)
    return load(app.project)


def move(source, destination, queue=None):
    return moving.move(source, destination, queue, lambda *_: None)


def test_a_batch_under_way_finishes_in_the_new_store(app, database, flows):
    later = flows.mark.options(queue="later")
    members = [chain(flows.invoice.bind(), later.bind("moved")), flows.waits.bind("stayed")]
    id = batch(members, **callbacks(flows)).dispatch().id
    result = flows.invoice.options(priority=1).dispatch()
    old = app.worker("--queue", "default")
    wait_until(lambda: app.counts("later")[0] and names(app), 60)
    assert move(app.backend, database) == 4  # These are the second step and the three callbacks.
    app.drain("--connection", "database")
    moved = find_batch(id, connection="database")
    assert moved.progress() == (2, 1, 0, 0)
    assert find(result.id, connection="database").result(0) == flows.INVOICE
    app.open()
    assert old.stop() == 0
    assert move(app.backend, database) == 0
    app.drain("--connection", "database")
    assert (moved.status(), names(app)) == ("succeeded", ["stayed", "moved", "then", "finally"])
    wait_for_baseline(database)
    assert not app.backend.counts()


def test_keys_groups_ticks_markers_and_cancellations_move(app, database, flows):
    elsewhere = flows.unique.options(connection="database")
    held, twin, _ = flows.unique.dispatch(1), flows.unique.dispatch(2), elsewhere.dispatch(2)
    grouped = flows.grouped.dispatch(7)
    group = app.job(grouped.id).group
    cancelled = flows.waits.options(queue="other").dispatch("never")
    app.backend.reserve("other", 1, "token", 600)
    assert cancelled.cancel()
    app.backend.reclaim("other", "token", crashed=True)
    app.backend.write_record("cron", "hourly", b"[1e9,true]", None)
    marked = Settlement("default", results=[once.marker("ran", 600)])
    app.backend.settle(marked)

    assert move(app.backend, database) == 4
    assert elsewhere.dispatch(1).id == held.id
    assert [job.group for job in database.find([grouped.id])] == [group]
    assert database.find([twin.id])
    assert database.settle(marked).taken == {"ran"}
    app.drain("--connection", "database")
    assert (find(cancelled.id, connection="database").status(), names(app)) == ("cancelled", [])
    assert database.read_records("cron")["hourly"].value == b"[1e9,true]"


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_waits_and_signals_survive_a_move_there_and_back(app, database):
    content, long_ago = ("default", "job", b"{}"), float(round(time.time()) - 600)
    app.backend.push(
        [
            Envelope("waiting", *content, wait=Wait(3, 3600, delay=5)),
            Envelope("overdue", *content, at=long_ago, wait=Wait(seconds=60, fails=True)),
            Envelope("marked", *content, wait=Wait(), cancelled=True),
            Envelope("woken", *content, wait=Wait()),
        ]
    )
    signals = [Signal("default", "waiting", "a", b"1", 2), Signal("default", "woken", "b", b"2")]
    app.backend.signal(signals)
    ids = ["marked", "overdue", "waiting", "woken"]

    def contents(store):
        sent = sorted(store.read_signals("default", ids).items, key=lambda each: each.id)
        return sorted(store.find(ids), key=lambda each: each.id), sent

    before = contents(app.backend)
    for source, destination in ((app.backend, database), (database, app.backend)):
        assert move(source, destination) == 4
        assert (contents(destination), source.counts()) == (before, {})


def test_a_job_whose_transaction_is_committing_stays(app, database):
    app.backend.push([Envelope("a", "default", "job", b"{}", wait=Wait(seconds=600, fails=True))])
    assert move(app.backend, database) == 0
    assert not app.backend.signal([Signal("default", "a")]).absent


def test_results_move_in_pages_with_their_remaining_time(app, database, monkeypatch):
    kept = [Result(f"r{n}", b"x", 600 + n) for n in range(3500)]
    for some in chunks(kept):
        app.backend.settle(Settlement("default", results=some))
    pages, scan = [], app.backend.scan_results
    monkeypatch.setattr(app.backend, "scan_results", lambda at: pages.append(scan(at)) or pages[-1])
    move(app.backend, database)
    assert max(len(page.items) for page in pages) <= BATCH_JOBS
    for some in chunks(kept):
        found = {each.id: each for each in database.read_results([each.id for each in some])}
        assert all(0 < each.seconds - found[each.id].seconds < 300 for each in some)


def test_a_failure_never_replaces_a_success(app, database):
    def keep(store, id, state):
        result = Kept("job", "default", state, Value(b"1")).as_result(id, 600)
        store.settle(Settlement("default", results=[result]))

    for id, (there, here) in {"a": ("failed", "succeeded"), "b": ("succeeded", "failed")}.items():
        keep(app.backend, id, there)
        keep(database, id, here)
    move(app.backend, database)
    assert [results.read(database, id).state for id in "ab"] == ["succeeded"] * 2


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_the_history_moves_there_and_back(app, database):
    ids = app.send_many("quick", [{}] * 3)
    app.drain()
    size = app.backend.history_size()
    app.cli("move", "--to", "database", env={"QUEUE_HISTORY_SECONDS": "0"})
    assert app.backend.history_size() == size
    for source, destination in ((app.backend, database), (database, app.backend)):
        for _ in range(2):
            move(source, destination)
        assert (destination.history_size(), source.history_size().bytes) == (size, 0)
        assert [HistoryReader(destination).find(id).state for id in ids] == ["succeeded"] * 3


def test_moving_one_queue_says_that_workflows_stay(app, database, flows):
    batch([flows.mark.bind("member")]).dispatch()
    flows.mark.dispatch("alone")
    said = app.cli("move", "--to", "database", "--queue", "default").stdout
    for part in ("Moved 1 job ", "in a workflow: 1 job.", "left behind: 1.", "without --queue"):
        assert part in said
