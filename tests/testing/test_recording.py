import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import queuekit
from queuekit import InvalidJob, job
from queuekit.testing import FakeQueue


@pytest.fixture
def send():
    @job(name="send", queue="mail")
    def send(order_id: int, total: Decimal = Decimal(0)) -> None: ...

    return send


def test_a_dispatch_is_recorded_as_the_handler_will_get_it(fake_queue, send):
    fake_queue.assert_nothing_dispatched()
    handle = send.options(delay=60, priority=5).dispatch(42, Decimal("1.50"))
    asyncio.run(send.adispatch(43))
    queuekit.dispatch_by_name("elsewhere", {"n": 1}, queue="other")
    with pytest.raises(InvalidJob, match="order_id"):
        send.dispatch("44")

    first, second = fake_queue.dispatched(send)
    assert (first.id, first.arguments) == (handle.id, {"order_id": 42, "total": Decimal("1.50")})
    assert (handle.status(), second.arguments["total"]) == ("delayed", 0)
    fake_queue.assert_dispatched(send, times=2, queue="mail")
    fake_queue.assert_dispatched(send, {"order_id": 42}, delay=timedelta(minutes=1), priority=5)
    fake_queue.assert_dispatched(send.bind(43))
    fake_queue.assert_dispatched("elsewhere", {"n": 1})
    fake_queue.assert_not_dispatched(send.bind(42))

    fake_queue.clear()
    assert (fake_queue.dispatched(), fake_queue.drain()) == ([], [])


def test_a_failure_shows_what_was_dispatched(fake_queue, send):
    with pytest.raises(AssertionError, match=r"1 dispatch of send, and found 0\.\nNothing was"):
        fake_queue.assert_dispatched(send)
    send.options(delay=60).dispatch(42)
    with pytest.raises(AssertionError) as failure:
        fake_queue.assert_dispatched(send, {"order_id": 43}, queue="mail")
    assert str(failure.value).splitlines() == [
        "Expected 1 dispatch of send(order_id=43) with queue='mail', and found 0.",
        "Dispatched:",
        "  send(order_id=42, total=Decimal('0')) on mail, delay 60.0",
    ]
    with pytest.raises(AssertionError, match="no dispatch of any job, and found 1"):
        fake_queue.assert_nothing_dispatched()


def test_a_slip_cannot_make_an_assertion_pass(fake_queue, send):
    with pytest.raises(TypeError, match="Did you mean order_id"):
        fake_queue.assert_not_dispatched(send, {"orderid": 1})
    with pytest.raises(TypeError, match="as a mapping"):
        fake_queue.assert_not_dispatched(send, order_id=1)
    with pytest.raises(TypeError, match="Expected a @job"):
        fake_queue.assert_not_dispatched(print)


@pytest.mark.parametrize("kind", ["database", "redis", "sync", "failover"])
def test_no_store_is_reached_whatever_the_application_configures(fake_queue, send, root, kind):
    send.dispatch(1)
    queuekit.configure(connection=kind, failover="redis,database", jobs_connection="redis")
    send.dispatch(2)
    send.options(connection="jobs").dispatch(3)
    fake_queue.assert_dispatched(send, {"order_id": 3}, connection="jobs")
    assert sorted(run.arguments["order_id"] for run in fake_queue.run()) == [1, 2, 3]
    assert [file.name for file in root.iterdir()] == ["pyproject.toml"]


def test_the_real_connection_is_back_afterwards(send, root):
    with FakeQueue() as queue:
        send.dispatch(1)
    assert send.dispatch(2).status() == "ready"
    assert (root / "queuekit.db").exists()
    queue.assert_dispatched(send)
    with pytest.raises(queuekit.QueueError, match="not in use"):
        queue.run()


def test_a_time_that_comes_from_the_real_clock_is_that_far_away(fake_queue, send):
    send.options(at=datetime.now(UTC) + timedelta(hours=1)).dispatch(1)
    assert not fake_queue.advance(timedelta(minutes=59))
    assert fake_queue.advance(60)


def test_another_project_s_tests_do_not_load_queuekit(make_project):
    project = make_project()
    project.write("test_it.py", "import sys\ndef test(): assert 'queuekit' not in sys.modules")
    assert "queuekit" in project.run("-m", "pytest", "-p", "no:hypothesispytest").stdout
