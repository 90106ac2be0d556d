"""Workflows and cancellations in the outbox, with the other process's write at the worst moment."""

from unittest.mock import Mock

import pytest
from sqlalchemy import NullPool, create_engine

import queuekit
from queuekit import ConnectionFailed, JobFailed, batch, chain
from queuekit.dispatch import after_commit, outbox_rows, relay, sender
from queuekit.settings.connections import configuration
from tests.dispatch.in_process import root  # noqa: F401
from tests.transactions.shop import SYNC
from tests.workflows.conftest import callbacks, load, names  # noqa: F401

pytestmark = pytest.mark.stores("sqlite")
QUEUE = "@outbox:redis"


class Outbox:
    """A producer on the outbox's database, whose own pushes can be put off."""

    def __init__(self, store):
        url = store.env["DATABASE_URL"]
        self._engine = create_engine(SYNC[store.name] + url[url.index(":") :], poolclass=NullPool)
        self.connection = configuration().outbox()
        self.rows, self.queue = self.connection.backend, configuration().connection().backend
        self._put_off = []

    def commit(self, *dispatches, push=False):
        with pytest.MonkeyPatch.context() as patch:
            if not push:
                patch.setattr(outbox_rows, "LONGEST_HOLD", 0)
                patch.setattr(after_commit, "submit", lambda *work: self._put_off.append(work))
            with self._engine.begin():
                return [each.dispatch() for each in dispatches]

    def push(self):
        while self._put_off:
            after_commit.submit(*self._put_off.pop(0)[:3])
        sender.flush()

    def relay(self):
        relay.deliver(self.connection, QUEUE, 30)


@pytest.fixture
def app(redis, make_app):
    return make_app(redis.env | {"QUEUE_VISIBILITY_TIMEOUT_SECONDS": "1"})


@pytest.fixture
def flows(app, load):  # noqa: F811
    queuekit.configure(**app.project.env)
    yield load(app.project)
    sender.flush()


@pytest.fixture
def outbox(store, flows):
    return Outbox(store)


def before_next(monkeypatch, store, method, action):
    """Have `action` happen just before the next call of this method."""
    real = getattr(store, method)

    def call(*args):
        monkeypatch.setattr(store, method, real)
        action()
        return real(*args)

    monkeypatch.setattr(store, method, call)


def finish(app, outbox):
    app.worker()
    app.wait_until_empty()
    assert not outbox.rows.counts()


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_the_producer_starts_its_workflows_and_keeps_their_delays(store, app, flows):
    queuekit.configure(visibility_timeout_seconds=30)
    mark, outbox = flows.mark, Outbox(store)
    steps, many = outbox.commit(
        chain(mark.bind("first"), mark.options(delay=600).bind("later")),
        batch([mark.bind("member")] * 1001),
        push=True,
    )
    sender.flush()
    assert (app.counts(), outbox.rows.counts(), many.status()) == ((1002, 0, 0, 0), {}, "running")
    assert app.job(steps.id).wait.delay == 600


def test_a_producer_that_is_held_up_stores_no_finished_step_again(app, flows, outbox, monkeypatch):
    outbox.commit(chain(flows.mark.bind("a"), flows.mark.options(queue="mail").bind("b")))
    before_next(monkeypatch, outbox.queue, "settle", lambda: (outbox.relay(), app.drain()))
    outbox.push()
    assert (names(app), app.backend.counts(), outbox.rows.counts()) == (["a", "b"], {}, {})


def test_a_lost_reply_under_failover_runs_no_step_twice(app, redis, flows):
    with redis.proxy() as proxy:
        failover = {"QUEUE_CONNECTION": "failover", "QUEUE_FAILOVER": "redis,database"}
        queuekit.configure(**proxy.env | failover)
        chain(flows.mark.bind("first")).dispatch()
        proxy.drop_replies(close=True)
        chain(flows.mark.bind("a"), flows.mark.bind("b")).dispatch()
    rows = configuration().connection("database").backend
    app.drain(env={"QUEUE_OUTBOX": "false"})
    assert sorted(names(app)) == ["a", "b", "first"] and rows.counts()
    app.drain(env=failover)
    assert (len(names(app)), app.backend.counts(), rows.counts()) == (3, {}, {})


def test_a_workflow_in_the_application_s_own_database_is_started_whole(store, app, flows):
    queuekit.configure(connection="database")
    own = Outbox(store)
    unique = queuekit.job(name="once", unique=True)(lambda: None)
    _, steps = own.commit(unique.bind(), chain(flows.mark.bind("a"), flows.mark.bind("b")))
    assert [step.status() for step in steps.steps] == ["ready", "waiting"]
    assert own.queue.counts()["default"].ready == 1


@pytest.mark.parametrize("moment", ["early", "producer", "relay", "relayed", "pushed once"])
def test_a_cancelled_job_never_starts_whoever_pushes_it(app, flows, outbox, monkeypatch, moment):
    (handle,) = outbox.commit(flows.waits.bind("one"))
    answers = []

    def cancel():
        answers.extend([handle.cancel(), handle.cancel()])

    if moment == "early":
        cancel()
    elif moment == "relayed":
        before_next(monkeypatch, outbox.rows, "settle", cancel)
    elif moment == "pushed once":  # The producer is killed before it deletes the row.
        outbox.queue.push(outbox._put_off[0][2])
        cancel()
    else:
        before_next(monkeypatch, outbox.queue, "push", cancel)
    for carry in (outbox.push, outbox.relay)[:: -1 if "relay" in moment else 1]:
        carry()
    assert (answers, handle.status()) == ([True, False], "cancelled")
    finish(app, outbox)
    assert (names(app), handle.info().state, handle.info().at is None) == ([], "cancelled", False)
    with pytest.raises(JobFailed, match="was cancelled"):
        handle.result(0)


def test_a_relay_finishes_a_cancellation_that_only_marked_the_row(app, flows, outbox, monkeypatch):
    def mark(handle):
        assert outbox.rows.cancel(QUEUE, [handle.id], ["ready", "running"])

    before, during = outbox.commit(flows.waits.bind("before"), flows.waits.bind("during"))
    mark(before)
    before_next(monkeypatch, outbox.queue, "push", lambda: mark(during))
    outbox.relay()
    finish(app, outbox)
    assert (names(app), before.status(), during.status()) == ([], "cancelled", "cancelled")


def test_a_cancel_that_cannot_ask_the_outbox_says_so(app, flows, outbox, monkeypatch):
    stored = flows.mark.options(after_commit=False).dispatch("stored")
    backend = configuration().outbox().backend
    monkeypatch.setattr(backend, "find", Mock(side_effect=ConnectionFailed("It is down.")))
    with pytest.raises(ConnectionFailed, match="may be in an outbox that does not answer"):
        queuekit.find("elsewhere").cancel()
    assert [stored.cancel(), stored.cancel()] == [True, False]


def test_a_job_that_has_run_is_not_cancelled_by_the_row_that_it_left(app, flows, outbox):
    (handle,) = outbox.commit(flows.mark.bind("one"))
    outbox.queue.push(outbox._put_off[0][2])
    app.drain(env={"QUEUE_OUTBOX": "false"})
    assert (handle.cancel(), handle.status()) == (False, "succeeded")


def test_a_debounced_job_that_is_dispatched_again_runs(app, flows, outbox):
    latest = queuekit.job(name="latest", debounce=600)(lambda: None)
    (first,) = outbox.commit(latest.bind())
    assert first.cancel()
    (second,) = outbox.commit(latest.bind())
    outbox.push()
    assert (first.status(), second.status(), second.duplicate) == ("cancelled", "delayed", False)


def test_chains_and_batches_are_cancelled_in_the_outbox(app, flows, outbox):
    mark = flows.mark
    steps, shortened, many = outbox.commit(
        chain(mark.bind("a"), mark.bind("b")),
        chain(mark.bind("kept"), mark.bind("dropped")),
        batch([mark.bind("member")] * 2, **callbacks(flows)),
    )
    assert (steps.status(), many.status(), many.progress().total) == ("ready", "running", 2)
    assert all([steps.cancel(), shortened.steps[1].cancel(), many.cancel()])
    outbox.push()
    finish(app, outbox)
    assert [each.status() for each in (steps, shortened, many)] == ["cancelled"] * 3
    assert sorted(names(app)) == ["finally", "kept"]
