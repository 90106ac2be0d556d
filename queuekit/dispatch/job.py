"""`@job`, and dispatch by name."""

import functools
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from msgspec.structs import replace

from queuekit.contracts.spec import Headers, JobSpec, Target, read_headers
from queuekit.dispatch import on_failure
from queuekit.dispatch.call import Call, CallWithPrevious, Route
from queuekit.dispatch.handle import Handle
from queuekit.errors import InvalidJob
from queuekit.jobs import handler as registry
from queuekit.jobs.arguments import Arguments, Mismatch, Uses
from queuekit.jobs.checks import encode_by_name
from queuekit.jobs.decorators import is_async
from queuekit.jobs.definitions import label_of
from queuekit.jobs.handler import Handler
from queuekit.jobs.key_and_group import OPTIONS as KEY_AND_GROUP_OPTIONS
from queuekit.jobs.key_and_group import KeyAndGroup
from queuekit.jobs.options import DispatchOptions, JobOptions, check
from queuekit.jobs.parameters import Parameters
from queuekit.jobs.placeholder import PREVIOUS
from queuekit.jobs.secrets import is_secret_name, marked_names

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Job(Generic[P, R]):
    """A function that can also be dispatched."""

    def __init__(self, function: Callable[P, R], given: Mapping[str, Any]) -> None:
        parameters = registry.check_function(function, bool(given.get("name")))
        place = f"@job on {label_of(function)}"
        options = check(given, JobOptions, place)
        placing = {
            key: options.pop(key) for key in ("queue", "connection", "priority") if key in options
        }
        name = options.pop("name", None) or registry.default_name(function)
        chosen = {key: options.pop(key) for key in KEY_AND_GROUP_OPTIONS if key in options}
        key_and_group = (
            KeyAndGroup(name, place, parameters, chosen) if any(chosen.values()) else None
        )
        keep, secrets = options.get("keep_result", 0), marked_names(function)
        history = options.get("history", True)
        target = Target(
            name,
            **placing,
            delay=key_and_group.debounce if key_and_group else 0,
            headers=Headers(keep=keep, secrets=secrets, history=history).encode(),
        )
        if "expires" in options:
            target = target.expiring(options.pop("expires"))
        has_secrets = secrets or any(map(is_secret_name, parameters.by_name))
        uses = Uses(by_name=bool(has_secrets or (key_and_group and key_and_group.has_templates)))
        if isinstance(callback := options.get("on_failure"), Call):
            options["on_failure"] = on_failure.with_fixed_arguments(callback)
        elif callback:
            failure_job = on_failure.with_arguments_of(
                function, callback.handler, callback.route.target
            )
            options["on_failure"] = failure_job
            uses = on_failure.uses(uses, failure_job, parameters, callback.handler.parameters)
        _check_schedule(place, parameters, options)
        fail_on, middleware = options.pop("fail_on", ()), options.pop("middleware", ())
        spec = JobSpec(target, is_async(function), bool(chosen.get("ordered")), **options)
        # A callable object's attributes must not hide methods such as `options`.
        attributes = getattr(function, "__dict__", {})
        vars(self).update({key: attributes[key] for key in attributes.keys() - dir(Job)})
        functools.update_wrapper(self, function, updated=())
        self.name = name
        self.handler = Handler(function, spec, fail_on, key_and_group, middleware, parameters, uses)
        self.handler.marked = self
        self.route = _route(self.handler)
        self._function = function
        registry.register(self.handler)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def options(self, **options: Unpack[DispatchOptions]) -> Self:
        """The same job, dispatched with these options."""
        amended = object.__new__(type(self))
        vars(amended).update(vars(self), route=self.route.amended(options))
        return amended

    @overload
    def bind(
        self: "Job[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Call[T]: ...
    @overload
    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]: ...
    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[Any]:
        """Check and capture the arguments, to dispatch later or with others."""
        return _bind(self.route, self.handler.arguments, args, kwargs)

    @overload
    def dispatch(
        self: "Job[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T]: ...
    @overload
    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[Any]:
        return _bind(self.route, self.handler.arguments, args, kwargs).dispatch()

    @overload
    def adispatch(
        self: "Job[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, Handle[T]]: ...
    @overload
    def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Handle[R]]: ...
    def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Handle[Any]]:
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
) -> Handle[Any]:
    """Dispatch a job whose code this process need not have. The arguments are plain JSON data."""
    name = check({"name": name or ""}, JobOptions, "dispatch_by_name")["name"]
    if not isinstance(arguments, Mapping | None):
        raise InvalidJob(
            f'{name}: the arguments must be a mapping by name, such as {{"order_id": 42}}.'
        )
    known = registry.handlers.get(name)
    route = _route(known) if known else Route(Target(name), keeps_result=None)
    route = route.amended(options)
    payload = encode_by_name(name, arguments or {}, route.max_payload)
    lacks_code = known is None or known.key_and_group is not None
    call: Call[Any] = Call(replace(route, key_and_group=None, lacks_code=lacks_code), payload)
    if known and known.key_and_group:
        with suppress(Mismatch):  # it may be meant for a newer signature
            call = Call(route, payload, *known.key_and_group.of(known.arguments.named(payload)))
    return call.dispatch()


def _bind(route: Route, arguments: Arguments, args: Any, kwargs: Mapping[str, Any]) -> Call[Any]:
    try:
        payload = arguments.encode(args, kwargs, route.max_payload)
    except InvalidJob:
        if not any(each is PREVIOUS for each in (*args, *kwargs.values())):
            raise
        return _bind_with_previous(route, arguments, args, kwargs)
    if route.key_and_group:
        return Call(route, payload, *route.key_and_group.of(arguments.named(payload)))
    return Call(route, payload)


def _bind_with_previous(
    route: Route, arguments: Arguments, args: Any, kwargs: Mapping[str, Any]
) -> Call[Any]:
    """Bind a call that has `PREVIOUS` among its arguments.

    It gets no group yet. That may depend on the missing value, so a worker adds it later.
    """
    payload, names = arguments.encode_with_previous(args, kwargs, route.max_payload)
    headers = replace(read_headers(route.target.headers), previous=names).encode()
    return CallWithPrevious(replace(route, target=replace(route.target, headers=headers)), payload)


def _route(handler: Handler) -> Route:
    spec = handler.spec
    return Route(
        spec.target, key_and_group=handler.key_and_group, keeps_result=bool(spec.keep_result)
    )


def _check_schedule(place: str, parameters: Parameters, options: Mapping[str, Any]) -> None:
    if option := next((each for each in ("cron", "every") if each in options), None):
        try:
            parameters.bind((), {})
        except TypeError as error:
            raise InvalidJob(
                f"{place}: {option} calls it without arguments, but it is {error}. Give that a "
                "default, or use queuekit.schedule()."
            ) from None
