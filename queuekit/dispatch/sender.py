"""Pushes from a thread, so that an event loop never waits for a store.

Whatever is asked for while one push is under way goes out together in the next. Between pushes,
the thread runs background tasks, such as those that follow a commit.
"""

import atexit
import heapq
import itertools
import logging
import queue
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from queuekit.contracts import Envelope
from queuekit.contracts.system import register_at_fork
from queuekit.dispatch.pushing import push_together
from queuekit.settings.connections import Connection

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

log = logging.getLogger("queuekit")

_IDLE_SECONDS = 30
_FORK_WAIT_SECONDS = 2


_Request = tuple[list[Envelope], "Future[BaseException | None]"]
_Order = Literal["push", "finish"]


class _Task(NamedTuple):
    due: float
    order: int
    work: Callable[[bool], None]

    def run(self, last: bool) -> None:
        try:
            self.work(last)
        except Exception:
            log.exception("The work that follows a commit has failed.")


class _Sender:
    """One for each connection, so that a store that is down holds up no other."""

    def __init__(self, connection: Connection) -> None:
        # It is looked up only now, because gevent may have replaced it since the import.
        self.inbox: queue.SimpleQueue[_Task | _Order] = queue.SimpleQueue()
        self._requests: list[_Request] = []
        self._gathering_on: AbstractEventLoop | None = None
        self._connection = connection
        self.busy = threading.Lock()
        _guard_forks()
        self.thread = threading.Thread(target=self._serve, name="queuekit-sender", daemon=True)
        self.thread.start()

    def gather(self, loop: "AbstractEventLoop", request: _Request) -> None:
        """Under the lock. The thread is woken once the loop's other ready tasks have had their
        turn, so that their jobs go in one push, and it does not fight them for the GIL."""
        self._requests.append(request)
        if self._gathering_on is not loop:
            self._gathering_on = loop
            loop.call_soon(self.inbox.put, "push")

    def _serve(self) -> None:
        tasks: list[_Task] = []
        while True:
            timeout = max(tasks[0].due - time.monotonic(), 0) if tasks else _IDLE_SECONDS
            try:
                waiting = [self.inbox.get(timeout=timeout)]
            except queue.Empty:
                waiting = []
                with _lock:
                    if not (tasks or self._requests) and self.inbox.empty():
                        _senders.pop(self._connection, None)
                        return
            waiting += [self.inbox.get() for _ in range(self.inbox.qsize())]
            for each in waiting:
                if isinstance(each, _Task):
                    heapq.heappush(tasks, each)
            last = "finish" in waiting
            with _lock:
                requests, self._requests, self._gathering_on = self._requests, [], None
            with self.busy:
                while tasks and (last or tasks[0].due <= time.monotonic()):
                    heapq.heappop(tasks).run(last)
                self._push(requests)
            if last:
                return

    def _push(self, requests: list[_Request]) -> None:
        errors = push_together(self._connection, [jobs for jobs, _ in requests])
        by_loop = defaultdict(list)
        for (_, answer), error in zip(requests, errors, strict=True):
            by_loop[answer.get_loop()].append((answer, error))
        for loop, answers in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_answer, answers)


def _answer(answers: list[Any]) -> None:
    for answer, error in answers:
        if not answer.done():
            answer.set_result(error)


_lock = threading.RLock()
_senders: dict[Connection, _Sender] = {}
_order = itertools.count()
_exited = False
_flushing = threading.Lock()
_last_tasks: list[_Task] | None = None
"""The tasks that arrive during a flush, when it may be too late to start a thread for them."""

on_fork: list[Callable[[], object]] = []
"""Forget, in a child, what the parent's senders are still to do."""


def _sender(connection: Connection) -> _Sender:
    """Under the lock."""
    if connection not in _senders:
        _senders[connection] = _Sender(connection)
    return _senders[connection]


def later(connection: Connection, seconds: float, work: Callable[[bool], None]) -> None:
    """`work` is told whether this is its last chance, because of a flush."""
    task = _Task(time.monotonic() + seconds, next(_order), work)
    with _lock:
        if _last_tasks is not None:
            _last_tasks.append(task)
            return
        if not _exited:
            with suppress(RuntimeError):  # no thread starts once the interpreter is exiting
                _sender(connection).inbox.put(task)
                return
    task.run(True)


def push_from_loop(connection: Connection, jobs: list[Envelope]) -> "Future[BaseException | None]":
    """As `push_all`."""
    import asyncio

    loop = asyncio.get_running_loop()
    answer = loop.create_future()
    with _lock:
        _sender(connection).gather(loop, (jobs, answer))
    return answer


def flush() -> None:
    """Wait until all that was asked for has been tried."""
    global _last_tasks
    tasks: list[_Task] = []
    with _flushing:
        with _lock:
            senders = list(_senders.values())
            _senders.clear()
            _last_tasks = tasks
        for sender in senders:
            sender.inbox.put("finish")
        for sender in senders:
            sender.thread.join()
        while True:
            with _lock:
                if not tasks:
                    _last_tasks = None
                    return
            tasks.pop(0).run(True)


@atexit.register
def _exit() -> None:
    global _exited
    flush()
    _exited = True


def _exit_of_child() -> None:
    """A process that multiprocessing has forked ends without running `atexit`."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        _exit()


@cache
def _guard_forks() -> None:
    """A child would wait for ever for a lock that a sender held, such as that of an import.

    Registered late, so that it runs before the hooks with which a backend stops its own work.
    """
    forking = threading.local()

    def pause() -> None:
        busy = [sender.busy for sender in list(_senders.values())]
        forking.held = [lock for lock in busy if lock.acquire(timeout=_FORK_WAIT_SECONDS)]

    def resume() -> None:
        for lock in vars(forking).pop("held", ()):
            lock.release()

    register_at_fork(before=pause, after_in_parent=resume)


def _after_fork() -> None:
    global _lock, _flushing, _last_tasks
    _lock, _flushing, _last_tasks = threading.RLock(), threading.Lock(), None
    _senders.clear()
    for forget in on_fork:
        forget()


register_at_fork(after_in_child=_after_fork)
with suppress(RuntimeError):  # the interpreter is exiting already
    threading._register_atexit(_exit_of_child)  # type: ignore[attr-defined]
