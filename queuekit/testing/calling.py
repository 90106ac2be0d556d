"""Calls handlers from a test, sync or async, where its database connections can be used."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, TypeVar

from queuekit.contracts import Reserved
from queuekit.errors import QueueError
from queuekit.jobs.calling import call
from queuekit.jobs.handler import Handler
from queuekit.transactions import callers

T = TypeVar("T")
Caller = Callable[[Handler, Reserved], Coroutine[Any, Any, Any]]


class FromSyncTest:
    """Never suspends. Async handlers share one event loop, as in a runner."""

    def __init__(self) -> None:
        self._loop = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.close = self._loop.close

    async def __call__(self, handler: Handler, job: Reserved) -> Any:
        if not handler.is_async:
            return _context().run(call, handler, job)
        if bridge := _django_bridge():
            return _context().run(bridge.async_to_sync(_await), handler, job)
        return self._loop.run(_await(handler, job), context=_context())


async def from_async_test(handler: Handler, job: Reserved) -> Any:
    async def run() -> Any:
        if handler.is_async:
            return await _await(handler, job)
        if bridge := _django_bridge():
            return await bridge.sync_to_async(call)(handler, job)
        return await asyncio.to_thread(call, handler, job)

    return await asyncio.create_task(run(), context=_context())


def finish(coroutine: Coroutine[Any, Any, T], method: str) -> T:
    if asyncio._get_running_loop():
        coroutine.close()
        raise QueueError(f"In an async test, use `await fake_queue.a{method}()`.")
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a sync test's run awaited")


async def _await(handler: Handler, job: Reserved) -> Any:
    return await call(handler, job)


def _context() -> Context:
    """What a handler dispatches does not belong to a session that the test has open."""
    context = copy_context()
    context.run(callers.forget)
    return context


def _django_bridge() -> Any:
    """It brings the ORM's calls to the one thread that has the test's transaction."""
    return sys.modules.get("asgiref.sync") if "django.db" in sys.modules else None
