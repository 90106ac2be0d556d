"""The rules of durable jobs, on `FakeQueue` and the `sync` connection."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

import queuekit
from queuekit import PREVIOUS, Secret, batch, chain, current_job, durable, job
from queuekit.lifecycle.durable import events
from queuekit.settings.connections import configuration
from queuekit.workflows.durable import journal

DAY = timedelta(days=1)


@dataclass
class Payment:
    amount: Decimal
    pin: Annotated[str, Secret]


def outcomes(runs):
    return [run.outcome for run in runs]


def failure_of(fake_queue, handler):
    """The error of a job that is failed at its first failure, although it has attempts left."""
    handle = job(name="failing", max_attempts=5)(handler).dispatch()
    runs = fake_queue.drain(allow_errors=True)
    assert "retrying" not in outcomes(runs) and handle.status() == "failed"
    return handle.info().error


def test_a_three_day_wait_takes_no_time(fake_queue):
    bodies = []

    def charge(order: int) -> Payment:
        bodies.append(order)
        return {"amount": "9.90", "pin": "1234"}

    @job(keep_result=60)
    def fulfil(order: int):
        payment = durable.step("charge", charge, order)
        assert payment == Payment(Decimal("9.90"), "1234")
        durable.sleep("cooling-off", DAY)
        try:
            return durable.wait_for(f"approved:{order}", timeout=3 * DAY)
        except durable.WaitTimeout:
            durable.sleep("afterwards", DAY)
            return "nobody came"

    approved, forgotten = fulfil.dispatch(1), fulfil.dispatch(2)
    assert outcomes(fake_queue.run()) == ["waiting"] * 2
    assert not fake_queue.advance(DAY - timedelta(seconds=1))
    assert outcomes(fake_queue.advance(1)) == ["waiting"] * 2
    info = approved.info()
    assert (info.state, info.waits_for) == ("waiting", "the event 'approved:1'")
    assert info.steps[0].value == {"amount": "9.90", "pin": "[hidden]"}

    queuekit.emit("approved:1", {"at": datetime(2027, 1, 1, tzinfo=UTC)})
    fake_queue.run()
    assert approved.result() == {"at": datetime(2027, 1, 1, tzinfo=UTC)}
    fake_queue.advance(3 * DAY)
    queuekit.emit("approved:2", "too late, because the timeout is saved")
    fake_queue.drain()
    assert (forgotten.result(), bodies) == ("nobody came", [1, 2])
    assert [each.outcome for each in approved.info().attempts] == ["waited", "waited", "returned"]


def test_a_stale_run_that_listens_does_not_take_the_event_from_the_waiting_job(
    fake_queue, monkeypatch
):
    handle = job(name="waiter")(lambda: durable.wait_for("go")).dispatch()
    fake_queue.run()
    store = configuration().connection().backend
    write_records = store.write_records

    def as_the_event_is_kept(writes):
        del store.write_records
        with monkeypatch.context() as undelivered:
            undelivered.setattr(events, "deliver", lambda *_: set())
            queuekit.emit("go")
            fake_queue.run()
        return write_records(writes)

    store.write_records = as_the_event_is_kept
    assert "go" in events.listen(store, [events.Listener("default", handle.id, "go")])
    assert outcomes(fake_queue.run()) == ["succeeded"]


def test_an_event_is_kept_for_its_time(fake_queue):
    waiter = job(name="waiter", keep_result=1e9)(lambda name: durable.wait_for(name, 0))
    queuekit.emit("brief", 1, keep=60)
    queuekit.emit("lasting", 2)
    fake_queue.advance(61)
    brief, lasting = waiter.dispatch("brief"), waiter.dispatch("lasting")
    fake_queue.run(allow_errors=True)
    assert lasting.result() == 2 and "did not come in time" in brief.info().error


@pytest.mark.parametrize("ordered", [False, True])
def test_drain_stops_at_a_wait_without_a_timeout(fake_queue, ordered):
    handle = job(name="waiter", ordered=ordered)(lambda: durable.wait_for("never")).dispatch()
    assert outcomes(fake_queue.drain()) == ["waiting"] and handle.status() == "waiting"
    assert handle.cancel() and handle.status() == "cancelled"


def test_saved_progress_resets_the_failures(fake_queue):
    tried = set()

    def once_flaky(number):
        if number not in tried:
            tried.add(number)
            raise OSError("not this time")

    @job(max_attempts=2)
    def long():
        for number in range(5):
            durable.step(f"step {number}", once_flaky, number)

    long.dispatch()
    assert outcomes(fake_queue.drain(allow_errors=True)) == ["retrying"] * 5 + ["succeeded"]


def test_a_step_that_has_raised_can_be_tried_again_in_the_same_run(fake_queue):
    values = iter([0, 0, 2])

    @job
    def looping():
        for _ in range(3):
            try:
                return durable.step("divide", lambda: 4 / next(values))
            except ZeroDivisionError:
                pass
        return None

    looping.dispatch()
    assert fake_queue.run()[0].value == 2


@pytest.mark.parametrize("how", ["except Exception", "swallow", "swallow and step", "middleware"])
def test_a_wait_cannot_be_swallowed(fake_queue, how, caplog):
    reached, heard, caught = [], [], BaseException if how.startswith("swallow") else Exception
    queuekit.on("waiting")(heard.append)

    def swallowing(job):
        with suppress(BaseException):
            yield

    @job(middleware=[swallowing] if how == "middleware" else [])
    def stubborn():
        try:
            durable.sleep("nap", 60)
        except caught:
            if how == "swallow and step":
                durable.step("after", reached.append, 1)

    stubborn.dispatch()
    assert outcomes(fake_queue.drain()) == ["waiting", "succeeded"]
    assert not reached and len(heard) == 1
    assert not [each for each in caplog.records if each.levelno > logging.INFO]


@pytest.mark.parametrize("how", ["gather", "return_exceptions", "TaskGroup"])
def test_steps_beside_a_wait_finish_and_are_saved_first(fake_queue, how):
    bodies = []

    async def slow(name):
        await asyncio.sleep(0.01)
        bodies.append(name)

    async def branch():
        await durable.astep("one", slow, "one")
        await durable.astep("two", bodies.append, "two")
        return await durable.await_for("go")

    @job
    async def side_by_side():
        parts = durable.asleep("nap", DAY), branch()
        if how == "TaskGroup":
            async with asyncio.TaskGroup() as group:
                _, task = map(group.create_task, parts)
            return task.result()
        return (await asyncio.gather(*parts, return_exceptions=how != "gather"))[1]

    handle = side_by_side.dispatch()
    assert outcomes(fake_queue.run()) == ["waiting"] and bodies == ["one", "two"]
    assert handle.info().waits_for == "the end of its sleep 'nap', the event 'go'"
    queuekit.emit("go", 5)
    runs = fake_queue.drain()
    assert (outcomes(runs), runs[-1].value, len(bodies)) == (["waiting", "succeeded"], 5, 2)


def test_an_error_beside_a_wait_is_a_failure(fake_queue):
    async def fails():
        await asyncio.sleep(0)
        raise ValueError("the real one")

    @job(max_attempts=1)
    async def both():
        async with asyncio.TaskGroup() as group:
            group.create_task(durable.asleep("nap", DAY))
            group.create_task(durable.astep("bad", fails))

    handle = both.dispatch()
    fake_queue.run(allow_errors=True)
    assert handle.info().error == "ValueError: the real one"


def test_a_sync_handler_can_run_steps_on_threads_and_async_functions(fake_queue):
    async def double(n: int) -> int:
        return 2 * n

    @job
    def threaded():
        with ThreadPoolExecutor(4) as pool:
            steps = [(copy_context().run, durable.step, str(n), abs, -n) for n in range(8)]
            values = [each.result() for each in [pool.submit(*step) for step in steps]]
        return durable.step("double", double, sum(values))

    threaded.dispatch()
    assert fake_queue.run()[0].value == 56


def twice():
    durable.step("same", int)
    durable.sleep("same", 0)


def in_transaction():
    with Session(create_engine("sqlite://")) as session, session.begin():
        durable.sleep("nap", 1)


def leaves_transaction_open():
    session = Session(create_engine("sqlite://"))
    durable.step("write", lambda: session.begin() and session.execute(text("SELECT 1")).scalar())


async def blocks_the_loop():
    durable.step("sync", int)


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (twice, "The name 'same' is used twice"),
        (lambda: durable.step("out", durable.step, "in", int), "'in' is inside the step 'out'"),
        (lambda: durable.step("out", durable.sleep, "in", 1), "'in' is inside the step 'out'"),
        (in_transaction, "The sleep 'nap' is inside a transaction"),
        (leaves_transaction_open, "The step 'write' has left a transaction open"),
        (lambda: durable.step("odd", object), "The step 'odd' has run, but its result cannot be"),
        (lambda: durable.step("big", str.zfill, "", 2 << 20), "'big' has run, but its result"),
        (lambda: durable.step(int, 1), "takes a name first"),
        (lambda: durable.step("called", 5), "takes a function and then its arguments"),
        (lambda: durable.sleep("nap", -1), "The sleep 'nap': -1 must be seconds"),
        (lambda: durable.sleep("nap", datetime(2030, 1, 1)), "time zone"),
        (lambda: durable.call("job", print), "The call 'job': A workflow is made of calls"),
        (blocks_the_loop, "Use `await durable.astep()`"),
        (
            lambda: [durable.step(str(n), str.zfill, "", 1_000_000) for n in range(17)],
            "The step '16' takes the job's saved values over 16 MiB",
        ),
    ],
)
def test_a_broken_rule_fails_the_job_at_once(fake_queue, handler, error):
    assert error in failure_of(fake_queue, handler)


def test_a_job_can_have_ten_thousand_steps(fake_queue):
    def endless():
        for number in range(journal.MOST_STEPS + 1):
            durable.step(str(number), int)

    assert "The step '10000' is one more than the 10,000 steps" in failure_of(fake_queue, endless)


@pytest.mark.parametrize(
    "use",
    [
        lambda: durable.step("a", int),
        lambda: durable.sleep("a", 1),
        lambda: durable.wait_for("a"),
        lambda: asyncio.run(durable.acall("a", None)),
    ],
)
def test_outside_a_job_it_is_an_error(use):
    with pytest.raises(queuekit.QueueError, match="called outside a job"):
        use()


@pytest.mark.parametrize(
    ("arguments", "options", "error"),
    [
        (("",), {}, "takes a name first"),
        (("a", object()), {}, "The value of the event 'a' cannot be stored"),
        (("a",), {"keep": 0}, "must be above 0"),
        (("a",), {"kep": 1}, "Did you mean keep"),
    ],
)
def test_a_wrong_event_is_refused(fake_queue, arguments, options, error):
    with pytest.raises(queuekit.InvalidJob, match=error):
        queuekit.emit(*arguments, **options)


@pytest.fixture
def price():
    @job(name="price", max_attempts=1)
    def price(n: int) -> Payment:
        return Payment(Decimal(10) / n, "1234")

    return price


@pytest.mark.parametrize("connection", ["fake", "sync"])
def test_a_call_gives_the_value_of_a_job_a_chain_or_a_batch(request, price, connection):
    fake = request.getfixturevalue("fake_queue") if connection == "fake" else None
    if not fake:
        queuekit.configure(connection="sync")
    seen = []

    @job
    def amount(payment: Payment) -> Decimal:
        return payment.amount

    @job
    def parent():
        durable.sleep("nap", DAY)
        one = durable.call("job", price.options(delay=5).bind(1))
        two = durable.call("chain", chain(price.bind(2), amount.bind(PREVIOUS)))
        many = durable.call("batch", batch([price.bind(5), price.bind(0)], allow_failures=True))
        with pytest.raises(queuekit.JobFailed, match=r"The call 'bad' failed: .*DivisionByZero"):
            durable.call("bad", chain(price.bind(0), price.bind(1)))
        seen.extend([one, two, many, durable.call("none", batch([]))])

    parent.dispatch()
    if fake:
        fake.drain(allow_errors=True)
        fake.assert_dispatched(price, {"n": 2})
    assert seen == [Payment(10, "1234"), 5, [Payment(2, "1234"), None], []]


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_failed_call_stays_failed_only_if_the_handler_has_gone_on(fake_queue, is_caught):
    divisors = iter([0, 1])
    child = job(name="child", max_attempts=1)(lambda: 1 // next(divisors))

    @job(max_attempts=1, keep_result=1e9)
    def parent():
        try:
            return durable.call("child", child.bind())
        except queuekit.JobFailed:
            if not is_caught:
                raise
            durable.sleep("instead", DAY)
            return "compensated"

    handle = parent.dispatch()
    fake_queue.run(allow_errors=True)
    (step, *_) = handle.info().steps
    assert step.state == "failed" and queuekit.find(step.job).retry()
    fake_queue.run()
    handle.retry()
    fake_queue.drain()
    assert handle.result() == ("compensated" if is_caught else 1)


def test_a_cancelled_job_begins_no_further_step(fake_queue):
    bodies = []

    @job
    def cancelled():
        durable.step("cancel", queuekit.find(current_job().id).cancel)
        durable.step("later", bodies.append, 1)

    cancelled.dispatch()
    assert outcomes(fake_queue.run()) == ["cancelled"] and not bodies


def test_a_debounced_dispatch_does_not_inherit_the_steps_of_the_job_that_it_replaces(fake_queue):
    @job(unique="all", debounce=1, backoff=3600)
    def save(text: str):
        return durable.step("upper", text.upper) + str(1 // len(text.strip()))

    first = save.dispatch(" ")
    fake_queue.advance(1, allow_errors=True)
    assert save.dispatch("a").id == first.id
    assert fake_queue.drain()[-1].value == "A1"


def test_a_durable_step_of_a_chain_gets_and_gives_its_value(fake_queue):
    @job(keep_result=1e9)
    def add(n: int) -> int:
        return n + durable.wait_for("go")

    handle = chain(add.bind(1), add.bind(PREVIOUS), add.bind(PREVIOUS)).dispatch()
    assert outcomes(fake_queue.drain()) == ["waiting"]
    queuekit.emit("go", 10)
    fake_queue.drain()
    assert handle.result() == 31


def test_on_the_sync_connection_an_event_must_come_first():
    queuekit.configure(connection="sync")
    waiter = job(name="waiter", keep_result=60)(lambda name, t=None: durable.wait_for(name, t))
    queuekit.emit(name := f"sync:{id(waiter)}", 1)
    assert waiter.dispatch(name).result() == 1
    with pytest.raises(durable.WaitTimeout):
        waiter.dispatch("absent", 3600)
    with pytest.raises(queuekit.InvalidJob, match="would never end"):
        waiter.dispatch("absent")


def test_saved_values_and_events_hide_secrets(fake_queue):
    def fetch() -> Annotated[str, Secret]:
        return "marked"

    @job
    def login(password: str):
        durable.step("fetch", fetch)
        durable.step("access_token", str, "named")
        durable.step("echo", lambda: [f"used {password}", "https://host/?api_key=inside"])
        durable.wait_for("paid")
        durable.wait_for(f"never:{password}")

    handle = login.dispatch("opensesame")
    queuekit.emit("paid", {"card_number": "4242", "by": "me"})
    fake_queue.run()
    info = handle.info()
    assert [step.value for step in info.steps] == [
        "[hidden]",
        "[hidden]",
        ["used [hidden]", "https://host/?api_key=[hidden]"],
        {"card_number": "[hidden]", "by": "me"},
        None,
    ]
    assert "opensesame" not in repr(info)
