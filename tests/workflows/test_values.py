"""`PREVIOUS`, expiry, and workflows that are long or large."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import queuekit
from queuekit import PREVIOUS, JobFailed, OutcomeUnknown, batch, chain
from queuekit.contracts import Envelope
from queuekit.ids import new_id
from queuekit.settings.connections import configuration
from queuekit.testing import FakeQueue
from tests.support import wait_until
from tests.workflows.conftest import callbacks, names, wait_for_baseline

pytestmark = pytest.mark.stores("redis")


@pytest.mark.stores("default", "cluster")
def test_a_step_gets_the_value_before_it_as_its_own_type(app, flows):
    make, echo = flows.make_invoice.options(queue="other").bind, flows.echo.bind(PREVIOUS)
    lines = [flows.count_lines.bind(PREVIOUS, extra=n) for n in (0, 10)]
    fanned = chain(make(3), batch([lines[0], chain(lines[1], echo)]), echo).dispatch()
    members = [make(1), flows.fails.bind("bad"), flows.mark.bind("none")]
    totals = flows.sum_totals.bind(invoices=PREVIOUS)
    lenient = chain(batch(members, allow_failures=True), totals).dispatch()
    untyped = chain(flows.echo.bind((Decimal(1), {2})), batch([echo]), echo).dispatch()
    batch([flows.echo.bind("then")], then=flows.report.bind("no value")).dispatch()
    empty = chain(batch([]), echo).dispatch()
    app.worker("--concurrency", 2)
    assert fanned.result(60) == [3, 13]
    assert lenient.result(60) == [flows.INVOICE.total, None, None]
    assert untyped.result(60) == [(Decimal(1), {2})]
    assert empty.result(60) == []


def test_a_value_that_cannot_be_passed_fails_the_step_that_would_get_it(app, flows):
    echo, half = flows.echo.bind(PREVIOUS), flows.text_of.bind(600_000)
    chains = {
        "PREVIOUS has no value: its result cannot be kept": chain(flows.unkeepable.bind(), echo),
        "QUEUE_MAX_PAYLOAD_BYTES": chain(flows.text_of.bind(2_000_000), echo),
        "the values of the batch's members take over": chain(batch([half, half]), echo),
        "member 1 of the batch succeeded, but": chain(batch([half, flows.unkeepable.bind()]), echo),
        "Expected `object`, got `str`": chain(half, flows.count_lines.bind(PREVIOUS)),
    }
    handles = {error: each.dispatch() for error, each in chains.items()}
    app.worker()
    for error, handle in handles.items():
        with pytest.raises(JobFailed, match=error):
            handle.result(60)
    app.wait_for_counts(0, 0, 0, len(chains))


@pytest.mark.stores("default")
def test_a_job_that_has_not_started_in_time_never_starts(app, flows):
    soon, mark = datetime.now(UTC) + timedelta(seconds=0.05), flows.mark.bind
    late = [flows.urgent.dispatch("late"), flows.waits.options(expires=soon).dispatch("late")]
    app.backend.push([Envelope(new_id(), "default", flows.urgent.name, b'{"name":"by name"}')])
    flows.urgent.options(expires=timedelta(hours=1)).dispatch("in time")
    steps = chain(flows.urgent.bind("late"), flows.invoice.bind())
    whole = batch([steps, mark("member")], **callbacks(flows)).dispatch()
    wait_until(lambda: {each.status() for each in late} == {"expired"})
    wait_until(lambda: queuekit.find(whole.id[:-1] + "1").status() == "expired")
    app.drain()
    assert sorted(names(app)) == ["finally", "in time", "member"]
    assert (whole.status(), whole.progress()) == ("cancelled", (2, 1, 0, 1))
    for handle in late:
        with pytest.raises(JobFailed, match="expired before it could start"):
            handle.result(0)
    wait_for_baseline(app.backend)


def test_expiry_follows_the_fake_clock_and_spares_a_retry(load, make_project):
    flows = load(project := make_project())
    with FakeQueue() as queue:
        expired = flows.echo.options(expires=60, delay=120).dispatch(1)
        flows.fails.options(expires=1, max_attempts=2).dispatch("retried")
        queue.drain(allow_errors=True)
        assert (expired.status(), names(project)) == ("expired", ["retried"] * 2)


def test_the_fake_queue_cancels_a_running_job_as_a_worker_does(load, make_project):
    load(make_project())

    @queuekit.job
    def cancels_itself():
        queuekit.find(queuekit.current_job().id).cancel()
        return queuekit.current_job().cancelled

    with FakeQueue() as queue:
        steps = chain(cancels_itself.bind(), cancels_itself.bind()).dispatch()
        assert [(run.outcome, run.value) for run in queue.run()] == [("cancelled", True)]
        assert len(queue.dispatched()) == 1
        assert steps.cancel() is False


def test_a_step_of_a_long_chain_is_as_small_as_one_of_a_short_chain(app, flows):
    sizes = []
    for length in (2, 1000):
        handle = chain(*[flows.mark.bind("x" * 500)] * length).dispatch()
        first = app.job(handle.steps[0].id)
        sizes.append(len(first.headers) + len(first.payload))
        assert handle.cancel()
    assert sizes[1] - sizes[0] < 10
    assert app.backend.counts() == {}


@pytest.mark.stores("default", "cluster")
def test_a_batch_that_takes_many_writes_is_stored_whole_or_not_at_all(app, flows, monkeypatch):
    store = configuration().connection().backend
    calls = [flows.grouped.bind(1), *[flows.text_of.options(queue="other").bind(0)] * 2100]
    push, pushes = store.push, iter(range(2))

    def fail_at_last(jobs):
        if next(pushes, None) is None:
            raise OutcomeUnknown("No reply came.")
        return push(jobs)

    with monkeypatch.context() as patch, pytest.raises(OutcomeUnknown) as caught:
        patch.setattr(store, "push", fail_at_last)
        batch(calls, then=flows.report.bind("then")).dispatch()
    assert not caught.value.stored
    assert not any(each.ready for each in app.backend.counts().values())
    handle = caught.value.resend()
    app.drain()
    assert (handle.progress(), names(app)) == ((2101, 2101, 0, 0), ["then"])
    assert app.backend.counts() == {}
