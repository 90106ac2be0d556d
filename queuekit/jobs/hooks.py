"""Middleware around handlers, and listeners for events."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

from queuekit.contracts import Outcome, Reserved
from queuekit.errors import ConfigError, suggestion
from queuekit.jobs.running import RunningJob
from queuekit.jobs.secrets import log_exception

EventName = Literal["started", "succeeded", "released", "retrying", "failed"]
ProcessEvent = Literal["process_start", "process_stop"]
F = TypeVar("F", bound=Callable[..., Any])
Middleware = TypeVar("Middleware", bound=Callable[[RunningJob], Iterator[None]])


@dataclass(frozen=True)
class Event:
    name: EventName
    job: RunningJob
    error: str = ""
    exception: BaseException | None = None
    """None if the job timed out or crashed."""
    delay: float | None = None


middlewares: list[Callable[[RunningJob], AbstractContextManager[None]]] = []
listeners: dict[str, list[Callable[[Event], object]]] = {}
process_hooks: dict[str, list[Callable[[], object]]] = {"process_start": [], "process_stop": []}


def middleware(function: Middleware) -> Middleware:
    """Wrap every handler, sync or async, in a generator that yields where the handler runs."""
    yields: bool = inspect.isgeneratorfunction(function)
    if not yields:
        raise ConfigError(
            "A middleware is a plain `def` that takes the job and has one `yield`, where the "
            "handler runs. That form serves async handlers too."
        )
    middlewares.append(contextmanager(function))
    return function


def on(event: EventName | ProcessEvent) -> Callable[[F], F]:
    """Call a function with each such `Event`, or without arguments as a runner starts or stops."""
    known = (*get_args(EventName), *process_hooks)
    if event not in known:
        hint = suggestion(str(event), known)
        raise ConfigError(f"{event!r} is not an event. They are {', '.join(known)}.{hint}")

    def register(function: F) -> F:
        if event in process_hooks:
            process_hooks[event].append(function)
        elif inspect.iscoroutinefunction(function):
            raise ConfigError(f"A listener for {event!r} must be a plain `def`.")
        else:
            listeners.setdefault(event, []).append(function)
        return function

    return register


@contextmanager
def around(job: Reserved) -> Iterator[None]:
    emit("started", job)
    with ExitStack() as stack:
        for each in middlewares:
            stack.enter_context(each(RunningJob(job)))
        yield
    emit("succeeded", job)


def emit_outcome(name: EventName, outcome: Outcome, exception: BaseException | None = None) -> None:
    error = outcome.history.error if outcome.history and name != "released" else ""
    emit(name, outcome.job, error, exception, outcome.delay)


def emit(name: EventName, job: Reserved, *details: Any) -> None:
    for listener in listeners.get(name, ()):
        try:
            listener(Event(name, RunningJob(job), *details))
        except BaseException:  # not even Fail or SystemExit may change the outcome
            log_exception(job, "A listener for %r raised", name)
