"""Runs blocking calls for the event loop. Unlike an executor's, these threads never delay exit."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: list[SimpleQueue[Any]] = []

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        if not self._idle:
            calls: SimpleQueue[Any] = SimpleQueue()
            threading.Thread(target=self._serve, args=(calls,), daemon=True).start()
            # This comes after the start, because the system may refuse another thread.
            self._idle.append(calls)
        future = self._loop.create_future()
        self._idle.pop().put((future, function, args))
        return future

    def _serve(self, calls: SimpleQueue[Any]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while True:
                self._call(calls, *calls.get())

    def _call(
        self, calls: SimpleQueue[Any], future: asyncio.Future[Any], function: Any, args: Any
    ) -> None:
        self._loop.call_soon_threadsafe(
            self._finish, calls, future, *call_and_catch(function, *args)
        )

    def _finish(
        self, calls: SimpleQueue[Any], future: asyncio.Future[Any], result: Any, error: Any
    ) -> None:
        self._idle.append(calls)
        resolve(future, result, error)


def resolve(future: asyncio.Future[T], result: T, error: Exception | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)


def call_and_catch(function: Callable[..., Any], *args: Any) -> tuple[Any, Exception | None]:
    """Call a function, and return its result and None, or None and its exception."""
    try:
        return function(*args), None
    except Exception as error:
        return None, error
