"""`@job`, and dispatch by name."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from queuekit.contracts.spec import JobSpec, Sequel, Target
from queuekit.errors import InvalidJob
from queuekit.jobs import handler as registry
from queuekit.jobs.arguments import Arguments
from queuekit.jobs.handler import Handler
from queuekit.jobs.options import DispatchOptions, JobOptions, check
from queuekit.producer.call import Call, Route
from queuekit.producer.handle import Handle

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")

_FAILURE_DETAILS = ("job_id", "job_name", "error")


class Job(Generic[P, R]):
    """A function that can also be dispatched."""

    def __init__(self, function: Callable[P, R], given: Mapping[str, Any]) -> None:
        registry.check_function(function)
        options = check(given, JobOptions, f"@job on {function.__name__}")
        placing = {
            key: options.pop(key) for key in ("queue", "connection", "priority") if key in options
        }
        target = Target(options.pop("name", None) or registry.default_name(function), **placing)
        if "on_failure" in options:
            options["on_failure"] = _sequel(options["on_failure"], function)
        fail_on = options.pop("fail_on", ())
        spec = JobSpec(target, inspect.iscoroutinefunction(function), **options)
        functools.update_wrapper(self, function)
        self.name = target.name
        self.route = Route(target)
        self.handler = Handler(function, spec, fail_on)
        self._function = function
        registry.register(self.handler)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def options(self, **options: Unpack[DispatchOptions]) -> Self:
        """The same job, dispatched with these options."""
        amended = object.__new__(type(self))
        vars(amended).update(vars(self), route=self.route.amended(options))
        return amended

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call:
        """Check and capture the arguments, to dispatch later or with others."""
        return _bind(self.route, self.handler.arguments, args, kwargs)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        return _bind(self.route, self.handler.arguments, args, kwargs).dispatch()

    def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Handle]:
        """`dispatch` without blocking the event loop."""
        return _bind(self.route, self.handler.arguments, args, kwargs).adispatch()

    def __reduce__(self) -> str:
        """Pickled by name, as the function was, so that a process pool can call it."""
        return self._function.__qualname__

    def __repr__(self) -> str:
        return f"<Job {self.name}>"


@overload
def job(function: Callable[P, T], /) -> Job[P, T]: ...
@overload
def job(**options: Unpack[JobOptions]) -> Callable[[Callable[P, T]], Job[P, T]]: ...
def job(function: Any = None, /, **options: Any) -> Any:
    """Mark a function, sync or async, as a job."""
    return functools.partial(Job, given=options) if function is None else Job(function, options)


def dispatch_by_name(
    name: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[DispatchOptions]
) -> Handle:
    """Dispatch a job whose code this process need not have. The arguments are plain JSON data."""
    name = check({"name": name or ""}, JobOptions, "dispatch_by_name")["name"]
    if not isinstance(arguments, Mapping | None):
        raise InvalidJob(
            f'{name}: the arguments must be a mapping by name, such as {{"order_id": 42}}.'
        )
    known = registry.handlers.get(name)
    route = Route(known.spec.target if known else Target(name)).amended(options)
    return _bind(route, _any_arguments(name), (), arguments or {}).dispatch()


@functools.lru_cache(maxsize=256)
def _any_arguments(name: str) -> Arguments:
    return Arguments(name, None)


def _bind(route: Route, arguments: Arguments, args: Any, kwargs: Mapping[str, Any]) -> Call:
    return Call(route, arguments.encode(args, kwargs, route.max_payload))


def _sequel(callback: Job[..., Any] | Call, failing: Callable[..., Any]) -> Sequel:
    if isinstance(callback, Call):
        return Sequel(callback.route.target, callback.payload)
    offered = (*inspect.signature(failing).parameters, *_FAILURE_DETAILS)
    wanted = inspect.signature(callback).parameters
    for name, parameter in wanted.items():
        optional = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if name not in offered and parameter.default is parameter.empty and not optional:
            raise InvalidJob(
                f"on_failure={callback.name} needs {name!r}, and {failing.__name__} can give it "
                f"only {', '.join(offered)}. Rename the parameter, or pass a .bind() call."
            )
    return Sequel(
        callback.route.target, parameters=tuple(name for name in wanted if name in offered)
    )
