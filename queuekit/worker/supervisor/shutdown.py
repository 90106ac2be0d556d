"""Why and how fast a worker stops."""

import asyncio
import logging
import math
import signal
from time import monotonic

log = logging.getLogger("queuekit")

_REPEAT_WINDOW = 0.05
"""A signal that repeats within this many seconds counts once.

A wrapper such as `timeout` signals both the process and its group.
"""


class Shutdown:
    def __init__(self, grace: float) -> None:
        self.begun = asyncio.Event()
        self.overdue = asyncio.Event()
        """Set when running jobs get no more time."""
        self._grace = grace
        self._first: tuple[int, float] | None = None
        self._loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._signalled, number)

    def finish(self, reason: str) -> None:
        """Stop once the running jobs are done, however long they take."""
        if not self.begun.is_set():
            log.info("Stopping, because %s.", reason)
            self.begun.set()

    def _signalled(self, number: int) -> None:
        if self._first is None:
            self._first = number, monotonic()
            limit = "as long as they need" if self._grace == math.inf else f"{self._grace:g} s"
            log.info(
                "Stopping on %s. Running jobs have %s to finish; signal again to stop them now.",
                *(signal.Signals(number).name, limit),
            )
            self.begun.set()
            self._loop.call_later(self._grace, self.overdue.set)
        elif number != self._first[0] or monotonic() - self._first[1] > _REPEAT_WINDOW:
            self.overdue.set()
