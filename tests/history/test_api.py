"""The Python API, on `FakeQueue` and on the `sync` connection."""

from datetime import datetime, timedelta
from uuid import uuid4

import pytest

import queuekit
from queuekit import InvalidJob, QueueError, job


@pytest.fixture
def charge():
    @job(name="shop.jobs.charge", keep_result=60, backoff=10)
    def charge(order_id: int, note: str = "", token: str = "", customer=None) -> dict:
        if note == "flaky" and queuekit.current_job().attempt < 3:
            raise ValueError(f"attempt {queuekit.current_job().attempt} with {token}")
        if note == "broken":
            raise queuekit.Fail("broken")
        return {"paid": order_id}

    return charge


def test_a_finished_job_has_its_attempts_and_its_result(fake_queue, charge):
    handle = charge.dispatch(8, "flaky", "sk-123456")
    assert handle.info().arguments == {"order_id": 8, "note": "flaky", "token": "[hidden]"}
    fake_queue.drain(allow_errors=True)
    info = queuekit.find(handle.id).info()
    assert (info.state, info.result, info.ran_to_end) == ("succeeded", {"paid": 8}, True)
    assert info.arguments == {"order_id": 8, "note": "[not kept]", "token": "[hidden]"}
    errors = [f"ValueError: attempt {n} with [hidden]" for n in (1, 2)]
    assert [attempt.error for attempt in info.attempts] == [*errors, ""]
    first, _, last = (attempt.started for attempt in info.attempts)
    assert (last - first).total_seconds() == pytest.approx(20, abs=0.1)
    assert abs(info.at - fake_queue.now) < timedelta(milliseconds=1)


def test_a_job_is_unknown_only_beyond_the_history(fake_queue, charge):
    handle = charge.dispatch(8)
    fake_queue.advance(timedelta(days=6))
    assert (handle.status(), handle.info().result) == ("succeeded", None)
    assert queuekit.find(handle.id).name == charge.name
    with pytest.raises(QueueError, match="has succeeded, but its result is not stored"):
        handle.result(0)
    assert queuekit.search().reaches_back_to == handle.info().at
    assert not list(queuekit.search(since=timedelta(days=5)))
    assert len(list(queuekit.search(since=timedelta(days=7)))) == 1
    fake_queue.advance(timedelta(days=2))
    assert (handle.status(), handle.info()) == ("unknown", None)


def test_a_retried_job_keeps_its_attempts(fake_queue, charge):
    handle = charge.dispatch(8, "broken")
    fake_queue.run(allow_errors=True)
    assert handle.retry()
    assert (handle.info().attempt_count, len(handle.info().attempts)) == (0, 1)
    fake_queue.run(allow_errors=True)
    assert [attempt.number for attempt in handle.info().attempts] == [1, 2]


def test_a_search_takes_jobs_and_values_as_they_were_dispatched(fake_queue, charge, caplog):
    customer = uuid4()
    wanted = [charge.dispatch(8, "a", customer=customer).id for _ in range(3)]
    charge.dispatch(80, "a", customer=uuid4())
    fake_queue.run()
    found = queuekit.search(name=charge, state="succeeded", arguments={"customer": customer})
    assert [info.id for info in found] == wanted[::-1]
    first = queuekit.search("order_id=8").page(2)
    rest = queuekit.search("order_id=8").page(2, first.cursor)
    assert [info.id for info in first.jobs + rest.jobs] == wanted[::-1] and rest.cursor is None
    by_note = queuekit.search(arguments={"note": "a"})
    assert not list(by_note)
    assert "does not keep the argument note" in by_note.warnings[0] in caplog.text


def test_waiting_and_cancelled_steps(fake_queue, charge):
    chain = queuekit.chain(charge.bind(1), charge.bind(2)).dispatch()
    (waiting,) = queuekit.search(state="waiting")
    assert waiting.waits_for == "the step before it in its chain"
    assert queuekit.stats().queues["default"].waiting == 1
    chain.cancel()
    assert [(info.state, info.ran_to_end) for info in queuekit.search()] == [
        ("cancelled", False)
    ] * 2
    assert queuekit.stats().history.bytes > 0


def test_the_option_of_a_job(fake_queue):
    @job(history=False)
    def private(text): ...

    @job(history="full")
    def public(text): ...

    hidden, shown = private.dispatch("a"), public.dispatch("a")
    fake_queue.run()
    assert (hidden.status(), shown.info().arguments) == ("unknown", {"text": "a"})
    with pytest.raises(InvalidJob, match="must be True, False, or 'full'"):
        job(history="all")(print)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"state": "done"}, "Did you mean succeeded?"),
        ({"since": datetime(2030, 1, 1)}, "with a time zone"),
        ({"since": "2d"}, "timedelta"),
        ({"arguments": "order_id=8"}, "must be a mapping"),
        ({"arguments": {"order": object()}}, "no job can have that value"),
        ({"queue": "a b"}, "must be 1 to 80"),
        ({"name": 8}, "must be a string"),
    ],
)
def test_a_wrong_search_raises_at_once(fake_queue, given, expected):
    with pytest.raises(QueueError, match=expected):
        queuekit.search(**given)


def test_the_history_of_the_sync_connection_is_bounded(make_project):
    project = make_project({"QUEUE_CONNECTION": "sync", "QUEUE_HISTORY_BYTES": "64KiB"})
    project.python("""
        import queuekit

        @queuekit.job
        def count(n): ...

        handles = [count.dispatch(n) for n in range(500)]
        assert 0 < queuekit.stats().history.bytes <= 1 << 16
        assert [handles[0].status(), handles[-1].status()] == ["unknown", "succeeded"]
        assert next(queuekit.search()).arguments == {"n": 499}
    """)
