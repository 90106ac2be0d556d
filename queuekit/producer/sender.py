"""Pushes from a thread, so that an event loop never waits for a store.

Whatever is asked for while one push is under way goes out together in the next.
"""

import atexit
import os
import threading
from collections import defaultdict
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

from queuekit.contracts import Envelope
from queuekit.producer.pushing import push_all
from queuekit.settings.connections import Connection

if TYPE_CHECKING:
    from asyncio import Future

_IDLE_SECONDS = 30


class _Request(NamedTuple):
    jobs: list[Envelope]
    answer: "Future[BaseException | None]"


class _Sender:
    """One for each connection, so that a store that is down holds up no other."""

    def __init__(self, connection: Connection) -> None:
        self.requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._connection = connection
        self.thread = threading.Thread(target=self._serve, name="queuekit-sender", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while True:
            try:
                waiting = [self.requests.get(timeout=_IDLE_SECONDS)]
            except Empty:
                with _lock:
                    if self.requests.empty():
                        _senders.pop(self._connection, None)
                        return
                continue
            waiting += [self.requests.get() for _ in range(self.requests.qsize())]
            self._push([request for request in waiting if request])
            if None in waiting:
                return

    def _push(self, requests: list[_Request]) -> None:
        jobs = [job for request in requests for job in request.jobs]
        total = len(jobs)
        error: BaseException | None
        try:
            error = push_all(self._connection, jobs)
        except Exception as unexpected:
            error = unexpected
        stored = total - len(jobs)
        by_loop = defaultdict(list)
        for own, answer in requests:
            count = min(stored, len(own))
            stored -= count
            del own[:count]
            by_loop[answer.get_loop()].append((answer, error if own else None))
        for loop, answers in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_answer, answers)


def _answer(answers: list[Any]) -> None:
    for answer, error in answers:
        if not answer.done():
            answer.set_result(error)


_lock = threading.Lock()
_senders: dict[Connection, _Sender] = {}


def push_from_loop(connection: Connection, jobs: list[Envelope]) -> "Future[BaseException | None]":
    """As `push_all`."""
    from asyncio import get_running_loop

    answer = get_running_loop().create_future()
    with _lock:
        if connection not in _senders:
            _senders[connection] = _Sender(connection)
        _senders[connection].requests.put(_Request(jobs, answer))
    return answer


@atexit.register
def flush() -> None:
    """Wait until all that was asked for has been tried."""
    with _lock:
        senders = list(_senders.values())
        _senders.clear()
    for sender in senders:
        sender.requests.put(None)
        sender.thread.join()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _senders.clear()


os.register_at_fork(after_in_child=_after_fork)
