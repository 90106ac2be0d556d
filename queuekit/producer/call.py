"""A job with its arguments and options, ready to be dispatched."""

import time
from collections.abc import Coroutine, Iterable, Mapping
from typing import Any, Generic, TypeVar, Unpack

from msgspec import Struct
from msgspec.structs import astuple, replace

from queuekit.contracts import Envelope
from queuekit.contracts.spec import Target, new_id, read_headers
from queuekit.errors import InvalidJob
from queuekit.jobs import tracing
from queuekit.jobs.arguments import check_size
from queuekit.jobs.options import DispatchOptions, check
from queuekit.jobs.traits import Traits
from queuekit.producer.dispatch import Dispatch
from queuekit.producer.handle import Handle, KeyedHandle, unanswered
from queuekit.producer.sorting import Part, sort
from queuekit.settings.connections import configuration

R = TypeVar("R", covariant=True)


class Route(Struct, frozen=True):
    """Where a dispatch goes."""

    target: Target
    transaction: Any = None
    after_commit: bool = True
    traits: Traits | None = None
    keeps_result: bool | None = False

    @property
    def max_payload(self) -> int:
        return configuration().connection(self.target.connection).max_payload

    def amended(self, given: Mapping[str, Any]) -> "Route":
        options = check(given, DispatchOptions, f"A dispatch of {self.target.name}")
        if self.traits:
            self.traits.refuse_overrides(self.target, options)
        limits = {
            name: options.pop(name) for name in ("max_attempts", "timeout") if name in options
        }
        if limits:
            options["headers"] = replace(read_headers(self.target.headers), **limits).encode()
        if "delay" in options or "at" in options:
            options = {"delay": 0.0, "at": None} | options
        transaction, after_commit = self.transaction, self.after_commit
        if "transaction" in options:
            transaction, after_commit = options.pop("transaction"), True
        after_commit = options.pop("after_commit", after_commit)
        return replace(
            self,
            target=replace(self.target, **options),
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
        handle: Handle[R] = _prepare((self,), single=True).send()
        return handle

    def adispatch(self) -> Coroutine[Any, Any, Handle[R]]:
        return _prepare((self,), single=True, blocking=False).asend()


def dispatch_many(calls: Iterable[Call[R]]) -> list[Handle[R]]:
    """Dispatch any number and mix of bound calls, in batches. If one is invalid, none is sent."""
    handles: list[Handle[R]] = _prepare(calls).send()
    return handles


def adispatch_many(calls: Iterable[Call[R]]) -> Coroutine[Any, Any, list[Handle[R]]]:
    """`dispatch_many` without blocking the event loop."""
    return _prepare(calls, blocking=False).asend()


def envelope(id: str, target: Target, payload: bytes) -> Envelope:
    # A time in the past must not put the job ahead of those that are waiting.
    at = target.at if target.at is not None and target.at > time.time() else None
    return Envelope(
        id, target.queue, target.name, payload, target.headers, target.priority, target.delay, at
    )


def _prepare(
    calls: Iterable[Call[Any]], *, single: bool = False, blocking: bool = True
) -> Dispatch:
    dispatch = Dispatch(single)
    parts: list[Part] = []
    route = way = None
    for call in calls:
        if type(call) is not Call:
            raise InvalidJob(
                f"dispatch_many takes calls made with .bind(), such as send.bind(42), and was "
                f"given {type(call).__name__}."
            )
        if call.route is not route:
            route, target = call.route, call.route.target
            connection = configuration().connection(target.connection)
            if way != (way := (connection, route.transaction, route.after_commit)):
                jobs: list[Envelope] = []
                handles: list[Handle[Any]] = []
                parts.append((*way, jobs, handles))
        job = envelope(new_id(), target, call.payload)
        jobs.append(job)
        handle: Handle[Any] = Handle(
            job.id, job.queue, connection.name, job.name, route.keeps_result
        )
        if route.traits:
            job.key, job.group = call.key, call.group
            if job.key:
                handle = unanswered[job.id] = KeyedHandle(*astuple(handle)[:-1])
        handles.append(handle)
    if tracing.tracer() and parts:
        dispatch.span = tracing.start_sending([job for part in parts for job in part[3]])
    sort(parts, dispatch, blocking=blocking)
    return dispatch
