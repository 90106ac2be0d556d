"""The run that the calling code is part of, and the place where it runs."""

import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from msgspec import Struct

from queuekit.contracts import Reserved
from queuekit.contracts.retry import Rules

T = TypeVar("T")

Scope = Callable[["Run"], AbstractAsyncContextManager[object]]
"""Makes a context manager to enter around a run. For a sync handler, it must not suspend."""


class Host:
    """The base of the places where jobs run: a runner, the `sync` connection and `FakeQueue`."""

    owns_process = False
    """Whether the process exists only to run jobs, so that no caller has work under way in it."""
    has_store = True
    """Without a store there are no retries, unique keys or groups."""
    worker = ""
    """The id of the worker that it belongs to, if any."""
    scopes: Sequence[Scope] = ()
    """Each is entered around everything that is done for a run."""

    def __init__(self, connection: str | None, rules: Rules) -> None:
        self.connection = connection
        self.rules = rules

    def now(self) -> float:
        return time.time()

    def is_cancelled(self, job: Reserved) -> bool:
        return False

    def note_progress(self, job: Reserved, done: float, total: float | None) -> None:
        """Pass on what the handler has reported, without blocking."""

    def why_stopped(self, job: Reserved) -> str:
        """The reason for which this host has cancelled the job's async handler, if it has."""
        return ""

    def lets_through(self, error: BaseException) -> bool:
        """Whether an exception is meant for the program around the job, and is no failure."""
        return False

    def calling(self, job: Reserved, is_async: bool) -> AbstractContextManager[object]:
        """Return a context manager to enter around the handler alone, inside its middleware."""
        return nullcontext()

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on an event loop, in the current context, and block until it ends."""
        raise NotImplementedError


class Run(Struct, gc=False):
    """One run of a job, in one place."""

    job: Reserved
    host: Host
    is_async: bool = False
    """Whether it runs as a task of an event loop. Otherwise nothing that it awaits may suspend."""

    @property
    def owns_process(self) -> bool:
        return self.host.owns_process


running: ContextVar[Run] = ContextVar("queuekit.running")


def current_connection() -> str | None:
    """The name of the connection that the running job came from. None is the default one."""
    run = running.get(None)
    return run.host.connection if run else None
