"""Calls a handler with a job's arguments, inside the middleware."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from queuekit.contracts import Reserved
from queuekit.errors import Fail
from queuekit.jobs.handler import Handler
from queuekit.jobs.hooks import around, listeners, middlewares
from queuekit.jobs.running import running
from queuekit.jobs.tracing import processing, tracer


def call(handler: Handler, job: Reserved) -> Any:
    """The result, or for an async handler an awaitable of it. Sets the context's current job."""
    args, kwargs = handler.arguments.decode(job.payload)
    running.set(job)
    if not (middlewares or listeners or tracer()):
        result = handler.function(*args, **kwargs)
        return result if result is None or handler.is_async else _finished(result)
    if handler.is_async:
        return _await_inside(job, lambda: handler.function(*args, **kwargs))
    with processing(job), around(job):
        return _finished(handler.function(*args, **kwargs))


async def _await_inside(job: Reserved, start: Callable[[], Awaitable[Any]]) -> Any:
    with processing(job), around(job):
        return await start()


def _finished(result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
        raise Fail("The handler returned a coroutine, which nothing awaits. Make it `async def`.")
    return result
