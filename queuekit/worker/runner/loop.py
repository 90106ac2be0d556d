"""The one event loop of a runner, started when the first async handler or hook needs it."""

import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from typing import Any

_lock = threading.Lock()


class LoopThread:
    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.new_event_loop()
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
