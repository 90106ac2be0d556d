"""A job with its arguments and options, ready to be dispatched."""

from collections.abc import Coroutine, Iterable, Mapping
from typing import Any, Generic, NoReturn, TypeVar, Unpack

from msgspec import Struct
from msgspec.structs import astuple, replace

from queuekit.contracts import Envelope
from queuekit.contracts.spec import LIMITS, Target, read_headers
from queuekit.contracts.uniqueness import Stamp, with_stamp
from queuekit.dispatch.dispatch import Dispatch
from queuekit.dispatch.dispatch_hooks import attach_metadata
from queuekit.dispatch.handle import Handle, KeyedHandle, unanswered
from queuekit.dispatch.ordering import ByName
from queuekit.dispatch.routing import Part, route_jobs
from queuekit.errors import InvalidJob
from queuekit.ids import new_id, new_ids, new_stamp
from queuekit.jobs import tracing
from queuekit.jobs.arguments import check_size
from queuekit.jobs.hooks import dispatch_hooks
from queuekit.jobs.key_and_group import KeyAndGroup
from queuekit.jobs.options import DispatchOptions, check
from queuekit.settings.connections import Connection, configuration

R = TypeVar("R", covariant=True)

_IN_HEADERS = (*LIMITS, "metadata")


class Route(Struct, frozen=True):
    """Where a dispatch goes."""

    target: Target
    transaction: Any = None
    after_commit: bool = True
    key_and_group: KeyAndGroup | None = None
    keeps_result: bool | None = False
    lacks_code: bool = False
    """Whether the job may have a key or a group that this process cannot work out."""

    @property
    def max_payload(self) -> int:
        return configuration().connection(self.target.connection).max_payload

    def amended(self, given: Mapping[str, Any]) -> "Route":
        options = check(given, DispatchOptions, f"A dispatch of {self.target.name}")
        if self.key_and_group:
            self.key_and_group.refuse_overrides(self.target, options)
        if changes := {name: options.pop(name) for name in _IN_HEADERS if name in options}:
            headers = read_headers(self.target.headers)
            if headers.metadata and "metadata" in changes:
                both = {"metadata": headers.metadata | changes["metadata"]}
                changes |= check(both, DispatchOptions, f"A dispatch of {self.target.name}")
            options["headers"] = replace(headers, **changes).encode()
        if "delay" in options or "at" in options:
            options = {"delay": 0.0, "at": None} | options
        transaction, after_commit = self.transaction, self.after_commit
        if "transaction" in options:
            transaction, after_commit = options.pop("transaction"), True
        after_commit = options.pop("after_commit", after_commit)
        expires = options.pop("expires", None)
        target = replace(self.target, **options)
        return replace(
            self,
            target=target if expires is None else target.expiring(expires),
            transaction=transaction if after_commit else None,
            after_commit=after_commit,
        )


class Call(Struct, Generic[R], frozen=True, gc=False):
    """Made by `bind`, which has checked and captured the arguments."""

    route: Route
    payload: bytes
    key: str = ""
    group: str = ""

    def options(self, **options: Unpack[DispatchOptions]) -> "Call[R]":
        route = self.route.amended(options)
        check_size(route.target.name, self.payload, route.max_payload)
        return replace(self, route=route)

    def dispatch(self) -> Handle[R]:
        handle: Handle[R] = _prepare_one(self, blocking=True).send()
        return handle

    def adispatch(self) -> Coroutine[Any, Any, Handle[R]]:
        return _prepare_one(self, blocking=False).asend()

    def require_complete(self) -> None:
        """Raises `InvalidJob` if it can run only after another step of a workflow."""


class CallWithPrevious(Call[R], frozen=True, gc=False):
    """A call that has `PREVIOUS` among its arguments."""

    def require_complete(self) -> NoReturn:
        raise InvalidJob(
            f"{self.route.target.name} takes PREVIOUS, and no step comes before it. Put it after "
            "another in a chain, or make it the `then` of a batch."
        )

    dispatch = adispatch = require_complete


def dispatch_many(calls: Iterable[Call[R]]) -> list[Handle[R]]:
    """Dispatch any number and mix of bound calls, in batches. If one is invalid, none is sent."""
    handles: list[Handle[R]] = _prepare_many(calls, blocking=True).send()
    return handles


def adispatch_many(calls: Iterable[Call[R]]) -> Coroutine[Any, Any, list[Handle[R]]]:
    """`dispatch_many` without blocking the event loop."""
    return _prepare_many(calls, blocking=False).asend()


def dispatch_own_job(
    job: Envelope, connection: str | None, transaction: Any, after_commit: bool, blocking: bool
) -> Dispatch:
    """Prepare the dispatch of one of queuekit's own jobs, which joins a transaction as any does."""
    dispatch, store = Dispatch(None), configuration().connection(connection)
    handle: Handle[None] = Handle(job.id, job.queue, store.name, job.name)
    route_jobs([(store, transaction, after_commit, [job], [handle])], dispatch, blocking)
    return dispatch


def _prepare_one(call: Call[Any], *, blocking: bool) -> Dispatch:
    route = call.route
    connection = configuration().connection(route.target.connection)
    job, handle = _seal(call, new_id(), connection)
    if dispatch_hooks:
        attach_metadata([job])
    dispatch = Dispatch(handle)
    if tracing.tracer():
        dispatch.span = tracing.start_sending([job])
    route_jobs(
        [(connection, route.transaction, route.after_commit, [job], [handle])], dispatch, blocking
    )
    return dispatch


def _prepare_many(given: Iterable[Call[Any]], *, blocking: bool) -> Dispatch:
    calls, route, way = list(given), None, None
    parts: list[Part] = []
    for id, call in zip(new_ids(len(calls)), calls, strict=True):
        if type(call) is not Call:
            if isinstance(call, Call):
                call.require_complete()
            raise InvalidJob(
                f"dispatch_many takes calls made with .bind(), such as send.bind(42), and was "
                f"given {type(call).__name__}."
            )
        if call.route is not route:
            route = call.route
            connection = configuration().connection(route.target.connection)
            if way != (way := (connection, route.transaction, route.after_commit)):
                jobs: list[Envelope] = []
                handles: list[Handle[Any]] = []
                parts.append((*way, jobs, handles))
        job, handle = _seal(call, id, connection)
        jobs.append(job)
        handles.append(handle)
    if dispatch_hooks:
        attach_metadata([job for *_, jobs, _ in parts for job in jobs])
    dispatch = Dispatch([handle for *_, handles in parts for handle in handles])
    if tracing.tracer() and parts:
        dispatch.span = tracing.start_sending([job for *_, jobs, _ in parts for job in jobs])
    route_jobs(parts, dispatch, blocking)
    return dispatch


def _seal(call: Call[Any], id: str, connection: Connection) -> tuple[Envelope, Handle[Any]]:
    route = call.route
    job = route.target.envelope(id, call.payload)
    if route.key_and_group:
        job.key, job.group = call.key, call.group
        if debounce := route.key_and_group.debounce:
            has_own_time = job.delay != debounce or job.at is not None
            job.key = with_stamp(job.key, Stamp(new_stamp(), has_own_time=has_own_time))
    elif route.lacks_code:
        job = ByName(*astuple(job))
    fields = id, job.queue, connection.name, job.name, route.keeps_result
    if not job.key:
        return job, Handle(*fields)
    keyed: KeyedHandle[Any] = KeyedHandle(*fields)
    unanswered[id] = keyed
    return job, keyed
