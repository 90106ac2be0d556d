"""The one event loop of a runner, started when the first async handler or hook needs it."""

import select
import selectors
import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from typing import Any

_lock = threading.Lock()
_SELECTABLE = 1024


class _PunctualSelector(selectors.DefaultSelector):
    """epoll rounds a timeout up to whole milliseconds, which lengthens every short sleep."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout and self.fileno() < _SELECTABLE:
            select.select([self], [], [], timeout)
            timeout = 0
        return super().select(timeout)


class LoopThread:
    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.new_event_loop()
        if type(self.loop) is asyncio.SelectorEventLoop:  # the application has chosen no other
            self.loop.close()
            self.loop = asyncio.SelectorEventLoop(_PunctualSelector())
        threading.Thread(target=self._run, name="queuekit-loop", daemon=True).start()

    def _run(self) -> None:
        while True:
            # These two escape the loop from any task that a handler has started.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        import asyncio

        asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()


_start = cache(LoopThread)


def loop_thread() -> LoopThread:
    with _lock:
        return _start()
