import asyncio
from datetime import timedelta

import pytest

import queuekit
from queuekit import Release, batch, chain, current_batch, current_job, job


@pytest.fixture
def note():
    @job(name="note", keep_result=60)
    def note(what: str = "", error: str = "") -> str:
        return what or error

    return note


def values(runs):
    return [run.value for run in runs]


def test_jobs_run_by_priority_with_those_that_they_dispatch(fake_queue, note):
    @job
    async def parent():
        current_job().progress(1, 2)
        assert handle.progress() == (1, 2)
        await note.adispatch("child")

    note.options(delay=10).dispatch("late")
    note.dispatch("low")
    handle = parent.dispatch()
    high = note.options(priority=9).dispatch("high")
    assert values(fake_queue.run()) == ["high", "low", None, "child"]
    assert (high.result(), fake_queue.advance(9.9)) == ("high", [])
    assert values(fake_queue.advance(0.1)) == ["late"]
    fake_queue.advance(60)
    with pytest.raises(queuekit.QueueError, match="keep_result is over"):
        high.result()


def test_retries_follow_the_backoff_and_end_in_on_failure(fake_queue, note):
    events, began = [], fake_queue.now
    for name in ("retrying", "failed"):
        queuekit.on(name)(lambda event: events.append((event.name, fake_queue.now - began)))

    @job(backoff=[10, 100], max_attempts=None, retry_for=150, on_failure=note)
    def charge():
        raise ValueError("declined")

    handle = charge.dispatch()
    with pytest.raises(ValueError, match="allow_errors"):
        fake_queue.run()
    runs = fake_queue.drain(allow_errors=True)
    assert [(run.outcome, run.attempt) for run in runs[:2]] == [("retrying", 2), ("failed", 3)]
    assert [round(after.total_seconds()) for _, after in events] == [0, 10, 110]
    assert (runs[2].value, handle.status()) == ("ValueError: declined", "failed")


def test_a_release_is_no_error_and_an_endless_job_is_stopped(fake_queue):
    @job(name="poll")
    def poll():
        raise Release(delay=1)

    poll.dispatch()
    assert [run.outcome for run in fake_queue.advance(2)] == ["released"] * 3
    fake_queue.max_runs = 20
    with pytest.raises(AssertionError, match="poll has run 21 times"):
        fake_queue.drain()


def test_unique_debounced_and_rate_limited_jobs(fake_queue):
    @job(unique=True)
    def index(id: int): ...

    @job(debounce=5, unique="all")
    def save(text: str):
        return text

    @job(rate="2/minute")
    def ping(): ...

    assert [index.dispatch(1).duplicate for _ in range(2)] == [False, True]
    fake_queue.assert_dispatched(index)
    save.dispatch("a"), save.dispatch("b")
    fake_queue.assert_dispatched(save.bind("b"))
    assert values(fake_queue.drain()) == [None, "b"]
    queuekit.dispatch_many(ping.bind() for _ in range(5))
    assert [len(fake_queue.advance(seconds)) for seconds in (0, 59, 1, 60)] == [2, 0, 2, 1]


def test_a_job_that_came_by_name_gets_its_key_and_an_unknown_one_is_reported(fake_queue):
    for _ in range(2):
        queuekit.dispatch_by_name("index", {"id": 1})

    @job(name="index", unique=True)
    def index(id: int): ...

    assert len(fake_queue.run()) == 1
    queuekit.dispatch_by_name("indx")
    with pytest.raises(Exception, match=r"no job named indx\. Did you mean index"):
        fake_queue.run()


def test_cron_jobs_tick_once_they_are_asked_for(fake_queue, note):
    @job(cron="30 3 * * *")
    def nightly():
        return fake_queue.now.strftime("%H:%M")

    assert not fake_queue.advance(timedelta(days=2))
    fake_queue.schedule()
    assert values(fake_queue.advance(timedelta(days=3))) == ["03:30"] * 3
    assert not fake_queue.drain()
    with pytest.raises(queuekit.InvalidJob, match="no schedule"):
        fake_queue.schedule(note)
    with pytest.raises(queuekit.InvalidJob, match="cannot go back"):
        fake_queue.advance(fake_queue.now - timedelta(days=1))


def test_workflows_run_to_their_end(fake_queue, note):
    @job
    def split():
        current_batch().add([note.bind("added")])

    fan = batch([split.bind(), note.bind("member")], then=note.bind("then"))
    handle = chain(note.bind("first"), fan, note.bind("last")).dispatch()
    ran = values(fake_queue.run())
    assert ran[:4] == ["first", None, "member", "added"]
    assert (sorted(ran[4:]), handle.result()) == (["last", "then"], "last")


def test_cancelled_jobs_do_not_run(fake_queue, note):
    @job
    def stop():
        current_batch().cancel()

    assert note.dispatch("one").cancel()
    handle = batch([stop.bind(), note.bind("two")], finally_=note.bind("end")).dispatch()
    assert (values(fake_queue.run()), handle.status()) == ([None, "end"], "cancelled")


def test_an_async_test_runs_handlers_on_its_own_loop(fake_queue):
    @job
    async def on_loop():
        return asyncio.get_running_loop()

    @job
    def blocking():
        return asyncio.run(asyncio.sleep(0, "own loop"))

    async def test():
        await on_loop.adispatch()
        await blocking.options(delay=5).adispatch()
        with pytest.raises(queuekit.QueueError, match=r"await fake_queue\.arun"):
            fake_queue.run()
        assert values(await fake_queue.arun()) == [asyncio.get_running_loop()]
        assert not await fake_queue.aadvance(1)
        assert values(await fake_queue.adrain()) == ["own loop"]

    asyncio.run(test())
