import asyncio
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import queuekit
from queuekit import InvalidJob, adispatch_many, dispatch_by_name, dispatch_many, job
from queuekit.contracts import BATCH_BYTES
from queuekit.contracts.retry import Rules
from queuekit.settings.connections import configuration


@pytest.fixture
def send():
    @job(name="send", queue="mail", priority=1, max_attempts=5, timeout=30)
    def send(order_id: int, body: str = ""): ...

    return send


def ids(things):
    return [thing.id for thing in things]


def test_dispatch_stores_arguments_by_name(memory, send):
    handle = send.dispatch(42)
    [stored] = memory.find([handle.id])
    assert (stored.name, stored.queue, stored.priority) == ("send", "mail", 1)
    assert (stored.payload, stored.state) == (b'{"order_id":42}', "ready")
    assert (handle.queue, handle.connection) == ("mail", "memory")


def test_arguments_are_stored_alike_however_they_are_passed(memory, send):
    calls = send.bind(1, "é"), send.bind(1, body="é"), send.bind(body="é", order_id=1)
    assert {call.payload for call in calls} == {'{"order_id":1,"body":"é"}'.encode()}
    for wrong in ((True, ""), ("1", ""), (1, "\ud800"), (1, "", "")):
        with pytest.raises(InvalidJob):
            send.bind(*wrong)


def test_ids_ascend_across_single_and_bulk_dispatches(memory, send):
    many = [send.bind(1)] * 3000
    made = ids([send.dispatch(1), *dispatch_many(many), send.dispatch(1), *dispatch_many(many)])
    assert made == sorted(made)
    assert len({id[16:] for id in made}) == len(made)


def test_tasks_that_dispatch_in_one_turn_of_the_loop_share_a_push(memory, send, monkeypatch):
    sizes, push = [], memory.push
    monkeypatch.setattr(memory, "push", lambda jobs: sizes.append(len(jobs)) or push(jobs))

    async def main():
        await asyncio.gather(*(send.adispatch(n) for n in range(500)))

    asyncio.run(main())
    assert sizes == [500]


def test_options_add_up_win_over_the_decorator_and_leave_the_job_alone(memory, send):
    urgent = send.options(priority=9, max_attempts=None).options(queue="fast", timeout=2)
    changed, usual = urgent.dispatch(1), send.dispatch(2)
    for handle, place, limits in [
        (changed, ("fast", 9), (None, 2)),
        (usual, ("mail", 1), (5, 30)),
    ]:
        [stored] = memory.find([handle.id])
        assert (stored.queue, stored.priority) == place
        assert Rules().of(send.handler.spec, stored.headers) == Rules(*limits)


def test_delay_and_at(memory, send):
    at = datetime.now(UTC) + timedelta(days=1)
    [delayed] = memory.find([send.options(delay=timedelta(days=1)).dispatch(1).id])
    [timed] = memory.find([send.options(delay=5).options(at=at).dispatch(2).id])
    assert (delayed.state, delayed.at) == ("delayed", pytest.approx(at.timestamp(), abs=60))
    assert timed.at == pytest.approx(at.timestamp(), abs=0.001)


def test_a_past_time_does_not_jump_the_queue(memory, send):
    handles = [send.dispatch(1), send.options(at=datetime(2000, 1, 1, tzinfo=UTC)).dispatch(2)]
    assert ids(memory.take("mail")) == ids(handles)


def test_bind_captures_its_arguments_and_each_dispatch_is_a_new_job(memory):
    @job
    def total(prices: list[int]): ...

    prices = [1]
    call = total.bind(prices)
    prices.append(2)
    assert call.dispatch().id != call.options(priority=1).dispatch().id
    assert [each.payload for each in memory.take()] == [b'{"prices":[1]}'] * 2


def test_dispatch_many_keeps_order_across_batches(memory, send):
    handles = dispatch_many(send.bind(i) for i in range(2500))
    assert memory.pushes == [1000, 1000, 500]
    assert ids(memory.take("mail")) == ids(handles)
    assert dispatch_many([]) == []


def test_batches_are_bounded_by_size_too(memory, send):
    dispatch_many(send.bind(i, "x" * (BATCH_BYTES // 2)) for i in range(5))
    assert memory.pushes == [2, 2, 1]


def test_dispatch_many_mixes_queues_and_connections(memory, send):
    queuekit.configure(other_connection="memory")
    calls = [
        send.bind(1),
        send.options(connection="other").bind(2),
        send.bind(3).options(queue="q"),
    ]
    first, second, third = dispatch_many(calls)
    default, other = (configuration().connection(name).backend for name in (None, "other"))
    assert ids(default.take("mail") + default.take("q")) == [first.id, third.id]
    assert ids(other.take("mail")) == [second.id]


def test_one_invalid_call_sends_nothing(memory, send):
    with pytest.raises(InvalidJob, match="order_id"):
        dispatch_many(send.bind(i) for i in [*range(1500), "x"])
    with pytest.raises(InvalidJob, match=r"\.bind\(\)"):
        dispatch_many([send.bind(1), send])
    assert memory.pushes == []


def test_the_payload_limit_is_the_destination_s(memory, send):
    queuekit.configure(small_connection="memory", small_max_payload_bytes=20)
    call = send.bind(1, "x" * 20)
    with pytest.raises(InvalidJob, match="limit of 20"):
        call.options(connection="small")
    with pytest.raises(InvalidJob, match="limit of 20"):
        send.options(connection="small").dispatch(1, "x" * 20)


def test_dispatch_by_name(memory, send):
    handles = [
        dispatch_by_name("shop.unknown", {"order_id": 42}, queue="mail", priority=5),
        dispatch_by_name("send", arguments={"order_id": 1}),
    ]
    jobs = memory.take("mail")
    assert ids(jobs) == ids(handles)
    assert (jobs[0].name, jobs[0].payload) == ("shop.unknown", b'{"order_id":42}')


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("", {}, "name="),
        ("a", [42], "mapping"),
        ("a", {1: 2}, "named by strings"),
        ("a", {"price": Decimal(1)}, "'price' would change"),
    ],
)
def test_bad_dispatch_by_name(memory, name, arguments, message):
    with pytest.raises(InvalidJob, match=message):
        dispatch_by_name(name, arguments)


def test_the_loop_runs_during_a_push_and_waiting_dispatches_share_the_next(memory, send):
    pushing, proceed = threading.Event(), threading.Event()
    memory.before = lambda number: (pushing.set(), proceed.wait(30))

    async def main():
        first = asyncio.create_task(send.adispatch(0))
        await asyncio.to_thread(pushing.wait, 30)
        rest = asyncio.gather(*(send.adispatch(i) for i in range(1, 50)))
        await asyncio.sleep(0)
        assert not first.done()
        proceed.set()
        return [await first, *await rest, *await adispatch_many(map(send.bind, range(3)))]

    handles = asyncio.run(main())
    assert memory.pushes == [1, 49, 3]
    assert ids(memory.take("mail")) == ids(handles)


def test_every_store_gets_what_is_dispatched(store, send):
    queuekit.configure(**store.env)
    handles = [send.dispatch(1), asyncio.run(send.adispatch(2)), *dispatch_many([send.bind(3)])]
    jobs = configuration().connection().backend.reserve("mail", 10, "token", 60).jobs
    assert ids(jobs) == ids(handles)
    assert [send.handler.arguments.decode(each.payload)[0][0] for each in jobs] == [1, 2, 3]


@pytest.mark.stores("sqlite")
def test_adispatch_works_after_a_fork_and_is_flushed_at_exit(project):
    project.python("""
        import asyncio, os, queuekit

        @queuekit.job(name="send")
        def send(): ...

        async def abandon():
            asyncio.ensure_future(send.adispatch())
            await asyncio.sleep(0)

        asyncio.run(send.adispatch())
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        asyncio.run(abandon())
    """)
    queuekit.configure(**project.env)
    assert len(configuration().connection().backend.reserve("default", 10, "t", 60).jobs) == 3
