"""A job behaves as its plain call does, whatever it raises and however it is wrapped."""

import asyncio
import functools

import pytest

import queuekit
from queuekit import Fail, Release, chain, current_job, job
from queuekit.contracts.retry import read_notes
from queuekit.settings.connections import configuration


@pytest.fixture(params=["bare", "with middleware"], autouse=True)
def both_ways(request, root):
    """The executor takes a short cut for a job that has nothing around it."""
    if request.param != "bare":

        @queuekit.middleware
        def passing(running):
            yield


def stored(handle):
    return configuration().connection().backend.find([handle.id])[0]


def in_task_group(*errors, **options):
    async def raises(error):
        raise error

    @job(name="grouped", **options)
    async def grouped():
        async with asyncio.TaskGroup() as outer:
            for error in errors:
                outer.create_task(raises(error))

    return grouped.dispatch()


def test_a_release_inside_a_task_group_releases(fake_queue):
    handle = in_task_group(Release(delay=300), ExceptionGroup("inner", [Release(delay=5)]))
    assert [run.outcome for run in fake_queue.advance(299)] == ["released"]
    assert read_notes(stored(handle).attempts).failures == 0
    assert [run.attempt for run in fake_queue.advance(2)] == [2]


@pytest.mark.parametrize(
    ("errors", "outcome", "line"),
    [
        ([KeyError("sku")], "retrying", "KeyError: 'sku'"),
        ([Release(), KeyError("sku"), OSError()], "retrying", "KeyError: 'sku' (and 1 more)"),
        ([Fail("no stock")], "failed", "no stock"),
        ([PermissionError("denied")], "failed", "PermissionError: denied"),
    ],
)
def test_a_group_is_judged_and_named_by_its_causes(fake_queue, errors, outcome, line):
    handle = in_task_group(*errors, fail_on=PermissionError)
    assert [run.outcome for run in fake_queue.run(allow_errors=True)] == [outcome]
    assert stored(handle).attempts.error == line


class FromResponse(Exception):
    def __getattr__(self, name):
        return {}[name]


class Unprintable(Fail):
    def __str__(self):
        raise RuntimeError


class Empty(Exception):
    def __len__(self):
        return 0


def caused_by(cause):
    error = ValueError("outer")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (lambda: FromResponse("boom"), "FromResponse: boom"),
        (lambda: caused_by(FromResponse("inner")), "ValueError: outer"),
        (lambda: ExceptionGroup("several", [FromResponse("boom")]), "FromResponse: boom"),
        (Unprintable, "<its message cannot be read>"),
        (Empty, "Empty"),
        (StopIteration, "StopIteration"),
        (lambda: SystemExit(3), "SystemExit: 3"),
    ],
)
def test_any_exception_is_one_failed_attempt(fake_queue, error, line):
    @job(max_attempts=1)
    def breaks():
        raise error()

    handle = breaks.dispatch()
    assert [run.outcome for run in fake_queue.drain(allow_errors=True)] == ["failed"]
    attempts = stored(handle).attempts
    assert attempts.error.endswith(line) and (attempts.count, attempts.crashes) == (1, 0)
    assert "in breaks" in read_notes(attempts).traceback


def test_arguments_that_do_not_fit_a_keyed_job_defer_it(fake_queue):
    queuekit.dispatch_by_name("keyed", {"order_id": "seven"})

    @job(name="keyed", unique=True)
    def keyed(order_id: int): ...

    assert [run.outcome for run in fake_queue.run(allow_errors=True)] == ["deferred"]


def hidden(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_a_plain_wrapper_around_an_async_function_is_awaited(fake_queue):
    loops = []

    @job
    @hidden
    async def fetch(n: int):
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())
        return n, current_job().id

    async def in_an_async_test():
        fetch.dispatch(2)
        return await fake_queue.arun(), asyncio.get_running_loop()

    handle = fetch.dispatch(1)
    assert [run.value for run in fake_queue.run()] == [(1, handle.id)]
    (run,), loop = asyncio.run(in_an_async_test())
    assert (run.value[0], loops[1]) == (2, loop)


def test_a_wrapped_generator_fails_instead_of_running_nothing(fake_queue):
    def rows():
        yield

    @job
    def export():
        return rows()

    export.dispatch()
    with pytest.raises(Fail, match="rows yields, so its call ran nothing"):
        fake_queue.run()


def test_chains_that_are_gathered_on_the_sync_connection_keep_their_own_steps(sync):
    ran = []

    @job
    async def step(name: str):
        await asyncio.sleep(0)
        ran.append(name)
        if name == "bad 2":
            raise KeyError(name)

    @job
    def on_a_thread(name: str):
        ran.append(name)

    async def main():
        flows = [
            chain(*(step.bind(f"{kind} {n}") for n in (1, 2, 3)), on_a_thread.bind(f"{kind} 4"))
            for kind in ("good", "bad", "fine")
        ]
        return await asyncio.gather(*(flow.adispatch() for flow in flows), return_exceptions=True)

    good, bad, fine = asyncio.run(main())
    assert isinstance(bad, KeyError)
    assert isinstance(good, queuekit.ChainHandle) and isinstance(fine, queuekit.ChainHandle)
    for kind, steps in {"good": 4, "bad": 2, "fine": 4}.items():
        own = [name for name in ran if name.startswith(kind)]
        assert own == [f"{kind} {n + 1}" for n in range(steps)]
