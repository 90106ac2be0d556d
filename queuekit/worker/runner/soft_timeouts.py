"""Raises `SoftTimeout` inside a running handler, by the means that suits where it runs."""

import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from queuekit.errors import SoftTimeout
from queuekit.jobs.running import running
from queuekit.worker.runner import greenlets
from queuekit.worker.runner.imports import is_importing

_SIGNAL = signal.SIGURG
"""Few programs use this signal, and by default it is ignored, so a stray one does no harm."""

Interrupt = Callable[[str], None]


@dataclass
class _Call:
    interrupt: Interrupt
    thread: int
    error: type[BaseException]
    interrupted: bool = False


class SoftTimeouts:
    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}
        """By job id, the handlers that are being called."""
        self._lock = threading.Lock()
        self._report_unraisable = sys.unraisablehook
        sys.unraisablehook = self._on_unraisable

    def interrupt(self, id: str, message: str) -> None:
        """Raise `SoftTimeout` in a job's handler, once, although the supervisor keeps asking.

        It is not raised during an import, because a half-imported package would fail later jobs.
        """
        with self._lock:
            call, frames = self._calls.get(id), sys._current_frames()
            if call and not (call.interrupted or is_importing(frames.get(call.thread))):
                call.interrupted = True
                call.interrupt(message)

    def _on_unraisable(self, details: Any) -> None:
        """Python drops an exception that lands in a finalizer, so it must be raised again."""
        run = running.get(None)
        call = self._calls.get(run.job.id) if run else None
        if call and isinstance(details.exc_value, call.error):
            call.interrupted = False
        else:
            self._report_unraisable(details)

    @contextmanager
    def allowed(self, id: str, is_async: bool, error: type[BaseException]) -> Iterator[None]:
        """Let the handler be interrupted inside this block. No `SoftTimeout` arrives after it."""
        if is_async:
            means = _in_task()
        elif greenlets.are_in_use():
            means = greenlets.interrupting(error)
        elif threading.current_thread() is threading.main_thread():
            means = _in_main_thread(error)
        else:
            means = _in_other_thread(error)
        with means as interrupt:
            try:
                self._calls[id] = _Call(interrupt, threading.get_ident(), error)
                yield
            finally:
                with self._lock:
                    self._calls.pop(id, None)


@contextmanager
def _in_main_thread(error: type[BaseException]) -> Iterator[Interrupt]:
    """Interrupt with a signal, which also ends a blocking call such as a sleep or a read."""
    thread, due = threading.get_ident(), list[str]()

    def on_signal(*_: object) -> None:
        if due:
            raise error(due.pop())

    def interrupt(message: str) -> None:
        due.append(message)
        signal.pthread_kill(thread, _SIGNAL)

    signal.signal(_SIGNAL, on_signal)
    try:
        yield interrupt
    finally:
        due.clear()


@contextmanager
def _in_other_thread(error: type[BaseException]) -> Iterator[Interrupt]:
    """Interrupt with an exception that the thread gets when it next runs Python code."""
    import ctypes

    thread = ctypes.c_ulong(threading.get_ident())

    def interrupt(message: str) -> None:
        # The interpreter takes only a class, and calls it without arguments.
        def init(raised: BaseException, *_: object) -> None:
            error.__init__(raised, message)

        kind = _variant(error, __init__=init)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(kind))

    yield interrupt


@contextmanager
def _in_task() -> Iterator[Interrupt]:
    """Cancels the task with a `SoftTimeout` as the message, which `Interruptible` then raises."""
    import asyncio

    task, calling = asyncio.current_task(), True
    assert task
    cancellation = _cancellation()

    def cancel(message: str) -> None:
        if calling:
            task.cancel(cancellation(message))

    try:
        yield lambda message: task.get_loop().call_soon_threadsafe(cancel, message)  # type: ignore[misc]
    finally:
        calling = False


@cache
def _cancellation() -> type[BaseException]:
    """Return a `SoftTimeout` class that is also a `CancelledError`.

    Libraries then see a cancellation, and so stop their queries and their child tasks.
    """
    import asyncio

    kind = _variant(SoftTimeout, asyncio.CancelledError)
    if sys.version_info < (3, 13):
        # Before Python 3.13, a task group treats a subclass of CancelledError as an error. It would
        # raise an exception group, which `except SoftTimeout` does not catch.
        leave = asyncio.TaskGroup.__aexit__

        def leave_as_cancelled(group: Any, raised: Any, error: Any, frames: Any) -> Any:
            return leave(group, asyncio.CancelledError if raised is kind else raised, error, frames)

        asyncio.TaskGroup.__aexit__ = leave_as_cancelled  # type: ignore[assignment]
    return kind


def _variant(*bases: type[BaseException], **members: object) -> type[BaseException]:
    return type(bases[0].__name__, bases, {"__module__": bases[0].__module__, **members})


class Interruptible:
    """Awaits a job's coroutine, and turns the cancellation of `_in_task` into its `SoftTimeout`."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        error: BaseException | None = None
        while True:
            try:
                awaited = self._coroutine.throw(error) if error else self._coroutine.send(None)
            except StopIteration as end:
                return end.value
            try:
                error = yield awaited
            except BaseException as thrown:
                error = thrown
                if thrown.args and isinstance(thrown.args[0], SoftTimeout):
                    error = thrown.args[0]
                    asyncio.current_task().uncancel()  # type: ignore[union-attr]
