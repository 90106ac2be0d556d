"""The middleware and the listeners that the application has registered."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_args

from queuekit.contracts import Envelope
from queuekit.errors import ConfigError, suggestion
from queuekit.jobs.current_job import RunningJob, read_arguments

EventName = Literal["started", "succeeded", "released", "waiting", "retrying", "failed"]
ProcessEvent = Literal["process_start", "process_stop"]
F = TypeVar("F", bound=Callable[..., Any])
Middleware = TypeVar("Middleware", bound=Callable[[RunningJob], Iterator[None]])


@dataclass(frozen=True)
class Event:
    name: EventName
    job: RunningJob
    error: str = ""
    exception: BaseException | None = None
    """The exception that ended the run, if any. A timeout or a crash has none."""
    delay: float | None = None


class OutgoingJob:
    """A job that is being dispatched. A dispatch hook may change its `metadata`."""

    def __init__(self, job: Envelope, metadata: dict[str, Any]) -> None:
        self._job = job
        self.id, self.name, self.queue = job.id, job.name, job.queue
        self.metadata = metadata

    @cached_property
    def arguments(self) -> Mapping[str, Any]:
        return read_arguments(self._job)


@dataclass(frozen=True)
class DispatchEvent:
    job: OutgoingJob
    name: Literal["dispatch"] = "dispatch"

    @property
    def metadata(self) -> dict[str, Any]:
        """The same as `job.metadata`."""
        return self.job.metadata


middlewares: list[Callable[[RunningJob], Any]] = []
listeners: dict[str, list[Callable[[Event], object]]] = {}
dispatch_hooks: list[Callable[[DispatchEvent], object]] = []
process_hooks: dict[str, list[Callable[[], object]]] = {"process_start": [], "process_stop": []}


def middleware(function: Middleware) -> Middleware:
    """Wrap every handler, sync or async, in a generator that yields where the handler runs."""
    yields: bool = inspect.isgeneratorfunction(function)
    if not yields:
        raise ConfigError(
            "A middleware is a plain `def` that takes the job and has one `yield`, where the "
            "handler runs. That form serves async handlers too."
        )
    middlewares.append(function)
    return function


def on(event: EventName | ProcessEvent | Literal["dispatch"]) -> Callable[[F], F]:
    """Call a function with each such event, or without arguments as a runner starts or stops."""
    known = ("dispatch", *get_args(EventName), *process_hooks)
    if event not in known:
        hint = suggestion(str(event), known)
        raise ConfigError(f"{event!r} is not an event. They are {', '.join(known)}.{hint}")

    def register(function: F) -> F:
        if event in process_hooks:
            process_hooks[event].append(function)
        elif inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise ConfigError(f"A listener for {event!r} must be a plain `def`, without `yield`.")
        elif event == "dispatch":
            dispatch_hooks.append(function)
        else:
            listeners.setdefault(event, []).append(function)
        return function

    return register
