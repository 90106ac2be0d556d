import asyncio

import pytest

import queuekit
from queuekit import ConfigError, Fail, QueueError, current_job, job
from queuekit.contracts import Attempts, Reserved
from queuekit.execution import Run

pytestmark = pytest.mark.usefixtures("sync")


@pytest.mark.parametrize("is_async", [False, True])
def test_middleware_nests_in_order_between_the_events(is_async):
    seen = []

    def layer(name):
        def around(running):
            seen.append(f"{name} {running.name}")
            yield
            seen.append(f"/{name}")

        queuekit.middleware(around)

    async def later():
        await asyncio.sleep(0)
        seen.append("handler")

    def now():
        seen.append("handler")

    layer("outer")
    layer("inner")
    for name in ("started", "succeeded", "failed"):
        queuekit.on(name)(lambda event: seen.append(event.name))
    job(name="j")(later if is_async else now).dispatch()
    assert seen == ["started", "outer j", "inner j", "handler", "/inner", "/outer", "succeeded"]


def test_middleware_can_swallow_an_error_or_stop_a_job():
    ran = []

    @queuekit.middleware
    def guard(running):
        if running.queue == "closed":
            raise Fail("closed")
        try:
            yield
        except KeyError:
            ran.append("swallowed")

    @job
    def broken():
        ran.append("handler")
        raise KeyError

    broken.dispatch()
    with pytest.raises(Fail):
        broken.options(queue="closed").dispatch()
    assert ran == ["handler", "swallowed"]


def test_a_listener_cannot_change_an_outcome(caplog):
    events = []

    @queuekit.on("started")
    @queuekit.on("failed")
    def meddle(event):
        raise SystemExit

    queuekit.on("failed")(events.append)

    @job
    def broken():
        raise ValueError("no stock")

    with pytest.raises(ValueError, match="no stock") as raised:
        broken.dispatch()
    assert [(e.error, e.exception) for e in events] == [("ValueError: no stock", raised.value)]
    assert "A listener for 'started' raised" in caplog.text


def test_misshapen_hooks_are_refused():
    async def listener(event): ...

    with pytest.raises(ConfigError, match="one `yield`"):
        queuekit.middleware(lambda running, call_next: call_next())
    with pytest.raises(ConfigError, match="Did you mean succeeded"):
        queuekit.on("succeded")
    with pytest.raises(ConfigError, match="plain `def`"):
        queuekit.on("failed")(listener)


def test_current_job_follows_nested_jobs_and_ends_with_them():
    seen = []

    @job(queue="mail")
    def inner():
        seen.append(current_job())

    @job
    def outer():
        inner.dispatch()
        seen.append(current_job())

    handle = outer.dispatch()
    assert [(each.name, each.queue, each.attempt) for each in seen] == [
        (inner.name, "mail", 1),
        (outer.name, "default", 1),
    ]
    assert seen[1].id == handle.id
    with pytest.raises(QueueError, match="outside a job"):
        current_job()


def test_attempt_counts_the_runs_that_are_over():
    attempts = Attempts(count=2, notes='{"failures":1}')
    running = queuekit.RunningJob(Run(Reserved("1", "q", "t", "j", b"{}", attempts=attempts), None))
    assert (running.attempt, running.failures) == (3, 1)
