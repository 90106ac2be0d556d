"""The run that the calling code is part of, and the place where it runs."""

import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from msgspec import Struct

from queuekit.contracts import Outcome, Reserved
from queuekit.contracts.retry import Rules
from queuekit.errors import Misuse, Unwind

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

    async def ask(self, job: Reserved, request: Any, *, blocking: bool) -> Any:
        """Have the store answer a durable job's request. If `blocking`, this does not suspend."""
        raise NotImplementedError


class Run(Struct, gc=False):
    """One run of a job, in one place."""

    job: Reserved
    host: Host
    is_async: bool = False
    """Whether it runs as a task of an event loop. Otherwise nothing that it awaits may suspend."""
    journal: Any = None
    """Its saved steps and its waits, once it has used `durable`."""
    has_completed: bool = False
    """Whether it has called `complete_in`."""
    unwinding: Callable[[], Outcome | None] | None = None
    """Set by `unwind`."""
    is_reported: bool = False
    """Whether the handler has told its framework how it ends. That also logs a failure."""

    @property
    def owns_process(self) -> bool:
        return self.host.owns_process

    def unwind(self, outcome: Callable[[], Outcome | None]) -> NoReturn:
        """Stop the handler. Once it has ended, `outcome` says what becomes of the job.

        An outcome of None means that the job has succeeded in an earlier run.
        """
        self.unwinding = self.unwinding or outcome
        raise Unwind

    def check_may_begin(self, what: str) -> None:
        """Raise unless the handler may begin a step, a wait or its completion here."""
        if self.unwinding:
            raise Unwind
        if self.has_completed:
            raise Misuse(f"{what} comes after complete_in(), which must be a job's last effect.")
        if (step := in_step.get(None)) and step[0] is self:
            raise Misuse(
                f"{what} is inside the step {step[1]!r}, which would skip it once it is saved. "
                "Move it to the handler."
            )


running: ContextVar[Run] = ContextVar("queuekit.running")
in_step: ContextVar[tuple[Run, str]] = ContextVar("queuekit.in_step")
"""The run and the name of the durable step whose function is calling."""


def current_connection() -> str | None:
    """The name of the connection that the running job came from. None is the default one."""
    run = running.get(None)
    return run.host.connection if run else None
