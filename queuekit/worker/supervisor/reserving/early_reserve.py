"""Lets the thread that hears of a job reserve it there and then, for a worker that holds none.

Going through the loop and another thread would take a fifth of the time until the job starts.
"""

import asyncio
import threading
from collections.abc import Callable

from queuekit.contracts import Reservation
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.threads import attempt, resolve

Reserve = Callable[[str], Reservation]
Taken = tuple[str, asyncio.Future[Reservation]]
"""The queue, and the store's answer."""


class EarlyReserve:
    def __init__(self, may_reserve: Callable[[str], bool], changed: Notifier) -> None:
        self._loop = asyncio.get_running_loop()
        self._may_reserve = may_reserve
        self._changed = changed
        self._lock = threading.Lock()
        self._offer: tuple[Reserve, asyncio.Future[Reservation]] | None = None
        self.taken: Taken | None = None

    def offer(self, reserve: Reserve) -> None:
        self._offer, self.taken = (reserve, self._loop.create_future()), None

    def withdraw(self) -> None:
        """From now on, `taken` does not change."""
        with self._lock:
            self._offer = None

    def take(self, queues: set[str]) -> bool:
        """On the thread that heard of them: reserve, if that is on offer and there is no choice."""
        queue, *others = queues
        with self._lock:
            if others or not self._offer or not self._may_reserve(queue):
                return False
            (reserve, answer), self._offer = self._offer, None
            self.taken = queue, answer
        self._loop.call_soon_threadsafe(self._deliver, answer, *attempt(reserve, queue))
        return True

    def _deliver(
        self, answer: asyncio.Future[Reservation], result: Reservation, error: Exception | None
    ) -> None:
        resolve(answer, result, error)
        self._changed.notify()
