import asyncio
import pickle

import pytest

import queuekit
from queuekit import BackendFull, ConnectionFailed, OutcomeUnknown, QueueError, job


@pytest.fixture
def send():
    @job
    def send(order_id: int): ...

    return send


def failing(error, *pushes):
    def check(number):
        if number in pushes:
            raise error("The store is away.")

    return check


def from_loop(calls):
    return asyncio.run(queuekit.adispatch_many(calls))


@pytest.mark.parametrize("many", [queuekit.dispatch_many, from_loop])
@pytest.mark.parametrize(
    ("when", "error"),
    [("before", ConnectionFailed), ("before", BackendFull), ("after", OutcomeUnknown)],
)
def test_resend_finishes_a_dispatch_that_failed_partway(memory, send, many, when, error):
    setattr(memory, when, failing(error, 2, 4))
    with pytest.raises(error, match=r"away\. 1,000 of 2,500 jobs were stored") as first:
        many(send.bind(i) for i in range(2500))
    assert (len(first.value.stored), len(first.value.unsent)) == (1000, 1500)
    assert len(memory.find(first.value.stored)) == 1000

    with pytest.raises(error, match="2,000 of 2,500") as second:
        first.value.resend()
    ids = [handle.id for handle in second.value.resend()]
    assert ids == [*first.value.stored, *first.value.unsent]
    assert [each.id for each in memory.take()] == ids


def test_a_refused_job_fails_only_its_own_dispatch(memory, send, monkeypatch):
    push = memory.push

    def refusing(jobs):
        if any(b"13" in each.payload for each in jobs):
            raise queuekit.WriteRefused("Too large.")
        return push(jobs)

    async def together():
        return await asyncio.gather(*map(send.adispatch, (1, 13, 2)), return_exceptions=True)

    monkeypatch.setattr(memory, "push", refusing)
    first, refused, last = asyncio.run(together())
    assert isinstance(refused, queuekit.WriteRefused)
    assert [each.id for each in memory.take()] == [first.id, last.id]


def test_resend_of_one_job_returns_its_handle_and_sends_once(memory, send):
    memory.before = failing(ConnectionFailed, 1)
    with pytest.raises(ConnectionFailed) as raised:
        send.dispatch(1)
    error = raised.value
    assert error.stored == []
    assert [error.resend().id] == [error.resend().id] == error.unsent
    assert memory.pushes == [1, 1]
    assert pickle.loads(pickle.dumps(error)).unsent == error.unsent


def test_dispatches_that_fail_together_each_get_their_own_error(memory, send):
    memory.before = failing(ConnectionFailed, *range(1, 21))

    async def main():
        return await asyncio.gather(*map(send.adispatch, range(20)), return_exceptions=True)

    errors = asyncio.run(main())
    memory.before = failing(ConnectionFailed)
    assert [[error.resend().id] for error in errors] == [error.unsent for error in errors]
    assert len(memory.take()) == 20


def test_a_backend_s_bug_reaches_the_caller_and_spares_the_sender(memory, send):
    memory.before = failing(ZeroDivisionError, 1)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(send.adispatch(1))
    assert memory.find([asyncio.run(send.adispatch(2)).id])


def test_an_error_from_elsewhere_has_nothing_to_resend():
    with pytest.raises(QueueError, match="nothing to resend"):
        ConnectionFailed("away").resend()


@pytest.mark.stores("redis", "postgres")
def test_resend_after_a_real_outage(store, send):
    with store.proxy() as proxy:
        queuekit.configure(**proxy.env)
        proxy.refuse()
        with pytest.raises(ConnectionFailed) as raised:
            send.dispatch(1)
        proxy.heal()
        handle = raised.value.resend()
        backend = queuekit.settings.connections.configuration().connection().backend
        assert [each.id for each in backend.find([handle.id])] == raised.value.unsent
