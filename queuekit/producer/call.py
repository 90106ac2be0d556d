"""A job with its arguments and options, ready to be dispatched."""

import time
from collections.abc import Coroutine, Iterable, Mapping
from typing import Any, Unpack

from msgspec import Struct
from msgspec.structs import replace

from queuekit.contracts import Envelope
from queuekit.contracts.spec import Target, new_id, read_headers
from queuekit.errors import InvalidJob
from queuekit.jobs.arguments import check_size
from queuekit.jobs.options import DispatchOptions, check
from queuekit.producer.dispatch import Dispatch
from queuekit.producer.handle import Handle
from queuekit.producer.sorting import Part, sort
from queuekit.settings.connections import configuration


class Route(Struct, frozen=True):
    """Where a dispatch goes."""

    target: Target
    transaction: Any = None
    after_commit: bool = True

    @property
    def max_payload(self) -> int:
        return configuration().connection(self.target.connection).max_payload

    def amended(self, given: Mapping[str, Any]) -> "Route":
        options = check(given, DispatchOptions, f"A dispatch of {self.target.name}")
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
        return Route(
            replace(self.target, **options), transaction if after_commit else None, after_commit
        )


class Call(Struct, frozen=True, gc=False):
    """Made by `bind`, which has checked and captured the arguments."""

    route: Route
    payload: bytes

    def options(self, **options: Unpack[DispatchOptions]) -> "Call":
        route = self.route.amended(options)
        check_size(route.target.name, self.payload, route.max_payload)
        return Call(route, self.payload)

    def dispatch(self) -> Handle:
        handle: Handle = _prepare((self,), single=True).send()
        return handle

    def adispatch(self) -> Coroutine[Any, Any, Handle]:
        return _prepare((self,), single=True, blocking=False).asend()


def dispatch_many(calls: Iterable[Call]) -> list[Handle]:
    """Dispatch any number and mix of bound calls, in batches. If one is invalid, none is sent."""
    handles: list[Handle] = _prepare(calls).send()
    return handles


def adispatch_many(calls: Iterable[Call]) -> Coroutine[Any, Any, list[Handle]]:
    """`dispatch_many` without blocking the event loop."""
    return _prepare(calls, blocking=False).asend()


def envelope(id: str, target: Target, payload: bytes) -> Envelope:
    # A time in the past must not put the job ahead of those that are waiting.
    at = target.at if target.at is not None and target.at > time.time() else None
    return Envelope(
        id, target.queue, target.name, payload, target.headers, target.priority, target.delay, at
    )


def _prepare(calls: Iterable[Call], *, single: bool = False, blocking: bool = True) -> Dispatch:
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
                handles: list[Handle] = []
                parts.append((*way, jobs, handles))
        job = envelope(new_id(), target, call.payload)
        jobs.append(job)
        handles.append(Handle(job.id, job.queue, connection.name))
    sort(parts, dispatch, blocking=blocking)
    return dispatch
