"""Steps that survive a crash, and waits that hold no worker, for the handler of any `@job`.

After a crash, a retry or a wait, the handler starts again from the top. A step that has been saved
then returns its value without running. So effects, and values that choose a branch, go in steps.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, ParamSpec, TypeVar, overload

from queuekit.dispatch.call import Call
from queuekit.errors import JobFailed, WaitTimeout
from queuekit.execution import finish
from queuekit.jobs.options import Duration
from queuekit.workflows.durable import calls, steps, waits
from queuekit.workflows.durable.emitting import aemit, emit
from queuekit.workflows.workflow import Workflow

__all__ = [
    "JobFailed",
    "WaitTimeout",
    "acall",
    "aemit",
    "asleep",
    "astep",
    "await_for",
    "call",
    "emit",
    "sleep",
    "step",
    "wait_for",
]

P = ParamSpec("P")
R = TypeVar("R")


@overload
def step(
    name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
) -> R: ...
@overload
def step(name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
def step(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the function and save its value, unless the job has saved one under this name.

    It returns the value as it is stored, rebuilt by the function's return annotation.
    """
    return finish(steps.step(name, function, args, kwargs, blocking=True))


@overload
async def astep(
    name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
) -> R: ...
@overload
async def astep(name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
async def astep(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`step` for an async handler. A function that is not async runs on another thread."""
    return await steps.step(name, function, args, kwargs, blocking=False)


def sleep(name: str, duration: Duration | datetime) -> None:
    """Give up the worker for so long, or until a time."""
    finish(waits.sleep(name, duration, blocking=True))


async def asleep(name: str, duration: Duration | datetime) -> None:
    """`sleep` for an async handler."""
    await waits.sleep(name, duration, blocking=False)


def wait_for(event: str, timeout: Duration | datetime | None = None) -> Any:
    """Give up the worker until the event comes, and return its value or raise `WaitTimeout`."""
    return finish(waits.wait_for(event, timeout, blocking=True))


async def await_for(event: str, timeout: Duration | datetime | None = None) -> Any:
    """`wait_for` for an async handler."""
    return await waits.wait_for(event, timeout, blocking=False)


@overload
def call(name: str, work: Call[R]) -> R: ...
@overload
def call(name: str, work: Workflow[Any]) -> Any: ...
def call(name: str, work: Call[Any] | Workflow[Any]) -> Any:
    """Dispatch a bound job, a chain or a batch once, and give up the worker until it has ended.

    It returns the job's value, the last step's, or a list of the members' values. If the work
    fails or is cancelled, it raises `JobFailed`.
    """
    return finish(calls.call(name, work, blocking=True))


@overload
async def acall(name: str, work: Call[R]) -> R: ...
@overload
async def acall(name: str, work: Workflow[Any]) -> Any: ...
async def acall(name: str, work: Call[Any] | Workflow[Any]) -> Any:
    """`call` for an async handler."""
    return await calls.call(name, work, blocking=False)
