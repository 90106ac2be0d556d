"""What `move` carries besides plain jobs."""

import pytest

from queuekit import batch, chain, find, find_batch
from queuekit.admin import moving
from queuekit.contracts.spec import JobSpec, Target
from queuekit.lifecycle import once, schedules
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


def move(app, database):
    return moving.move(app.backend, database, None, lambda *_: None)


def test_a_batch_under_way_finishes_in_the_new_store(app, database, flows):
    later = flows.mark.options(queue="later")
    members = [chain(flows.invoice.bind(), later.bind("moved")), flows.waits.bind("stayed")]
    id = batch(members, **callbacks(flows)).dispatch().id
    result = flows.invoice.options(priority=1).dispatch()
    old = app.worker("--queue", "default")
    wait_until(lambda: app.counts("later")[0] and names(app), 60)
    assert move(app, database) == 1
    app.drain("--connection", "database")
    moved = find_batch(id, connection="database")
    assert moved.progress() == (2, 1, 0, 0)
    assert find(result.id, connection="database").result(0) == flows.INVOICE
    app.open()
    assert old.stop() == 0
    for _ in range(2):
        assert move(app, database) == 0
        app.drain("--connection", "database")
    assert (moved.status(), names(app)) == ("succeeded", ["stayed", "moved", "then", "finally"])
    wait_for_baseline(database)


def test_keys_groups_ticks_marks_and_cancellations_move(app, database, flows):
    elsewhere = flows.unique.options(connection="database")
    held, twin, _ = flows.unique.dispatch(1), flows.unique.dispatch(2), elsewhere.dispatch(2)
    grouped = flows.grouped.dispatch(7)
    group = app.job(grouped.id).group
    cancelled = flows.waits.options(queue="other").dispatch("never")
    app.backend.reserve("other", 1, "token", 600)
    assert cancelled.cancel()
    app.backend.reclaim("other", "token", crashed=True)
    hourly = JobSpec(Target("flows.mark"), cron="0 * * * *")
    schedules.dispatch_due(app.backend, hourly, 1e9)
    app.backend.write_records([once.mark("ran")])

    assert move(app, database) == 4
    assert elsewhere.dispatch(1).id == held.id
    assert [job.group for job in database.find([grouped.id])] == [group]
    assert database.find([twin.id])
    assert once.repeats(database, ["ran", "other"]) == {"ran"}
    app.drain("--connection", "database")
    assert (find(cancelled.id, connection="database").status(), names(app)) == ("cancelled", [])
    assert schedules.dispatch_due(database, hourly, 1e9 + 3600)
