"""The one event loop of a runner, started when the first async handler or hook needs it."""

import select
import selectors
import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any, TypeVar

from queuekit.worker.runner import greenlets

T = TypeVar("T")

_lock = threading.RLock()  # Greenlets share it as one thread, where a plain lock would deadlock.
_FD_SETSIZE = 1024
"""`select` accepts only descriptors below this number."""
_POLL_GAP = 0.0001
"""Seconds after a poll without events in which a busy loop does not poll again."""


class _PreciseSelector(selectors.DefaultSelector):
    """A selector with exact timeouts, which polls less often while the loop is busy. epoll rounds a
    timeout up to whole milliseconds, which lengthens every short sleep. And each job takes a turn
    of the loop, so a poll at every turn would slow short jobs down.
    """

    def __init__(self) -> None:
        super().__init__()
        self._next_poll_at = 0.0
        self._among_greenlets = greenlets.are_in_use()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0 and monotonic() < self._next_poll_at:
            return []
        if timeout != 0 and self._among_greenlets:
            self._wait_among_greenlets(timeout)
            timeout = 0
        elif timeout and self.fileno() < _FD_SETSIZE:
            select.select([self], [], [], timeout)
            timeout = 0
        events = super().select(timeout)
        self._next_poll_at = 0 if events else monotonic() + _POLL_GAP
        return events

    def _wait_among_greenlets(self, timeout: float | None) -> None:
        """Wait for events while other greenlets run.

        They share this thread, so the running loop is hidden from them.
        """
        import asyncio

        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        try:
            select.select([self], [], [], timeout)  # gevent has patched `select`, but not epoll.
        finally:
            asyncio._set_running_loop(loop)


class LoopThread:
    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.new_event_loop()
        # The application has not chosen another loop, such as uvloop.
        if type(self.loop) is asyncio.SelectorEventLoop:
            self.loop.close()
            self.loop = asyncio.SelectorEventLoop(_PreciseSelector())
        threading.Thread(target=self._run, name="queuekit-loop", daemon=True).start()

    def _run(self) -> None:
        while True:
            # These two escape the loop from any task that a handler has started.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        import asyncio

        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # A soft timeout may have ended the wait.


_start = cache(LoopThread)


def loop_thread() -> LoopThread:
    with _lock:
        return _start()
