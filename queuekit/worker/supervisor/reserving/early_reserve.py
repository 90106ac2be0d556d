"""Lets the thread that is notified of a new job reserve it at once, while the worker is idle.

Passing the notification to the event loop, and the reserve to another thread, would take a fifth of
the time until the job starts.
"""

import asyncio
import threading
from collections.abc import Callable

from queuekit.contracts import Reservation
from queuekit.worker.supervisor.notifier import Notifier
from queuekit.worker.supervisor.threads import call_and_catch, resolve

Reserve = Callable[[str], Reservation]
Taken = tuple[str, asyncio.Future[Reservation]]
"""The queue of a reserve that has begun, and the future of its reply."""


class EarlyReserve:
    def __init__(self, may_reserve: Callable[[str], bool], changed: Notifier) -> None:
        self._loop = asyncio.get_running_loop()
        self._may_reserve = may_reserve
        self._changed = changed
        self._lock = threading.Lock()
        self._offer: tuple[Reserve, asyncio.Future[Reservation]] | None = None
        self.taken: Taken | None = None

    def offer(self, reserve: Reserve) -> None:
        """Allow the notified thread to call `reserve` once."""
        self._offer, self.taken = (reserve, self._loop.create_future()), None

    def withdraw(self) -> None:
        """End the offer. After this, the other thread can no longer set `taken`."""
        with self._lock:
            self._offer = None

    def take(self, queues: set[str]) -> bool:
        """Reserve on this thread if an offer is open and only one queue has new jobs.

        Returns whether it did. If not, the caller must pass the queues on to the event loop.
        """
        queue, *others = queues
        with self._lock:
            if others or not self._offer or not self._may_reserve(queue):
                return False
            (reserve, answer), self._offer = self._offer, None
            self.taken = queue, answer
        self._loop.call_soon_threadsafe(self._deliver, answer, *call_and_catch(reserve, queue))
        return True

    def _deliver(
        self, answer: asyncio.Future[Reservation], result: Reservation, error: Exception | None
    ) -> None:
        resolve(answer, result, error)
        self._changed.notify()
