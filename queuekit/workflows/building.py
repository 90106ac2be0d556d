"""`chain` and `batch`: from bound calls to a workflow's nodes."""

from collections.abc import Coroutine, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, Generic, Self, TypeVar, Unpack

from queuekit.contracts import BATCH_BYTES, Envelope
from queuekit.contracts.spec import derived_id, new_id, read_headers
from queuekit.contracts.workflow import (
    WORKFLOW_QUEUE,
    Fan,
    Node,
    Series,
    Setting,
    Step,
    launch,
    member_id,
)
from queuekit.dispatch.call import Call, Route, envelope
from queuekit.dispatch.dispatch import Dispatch
from queuekit.dispatch.dispatch_hooks import attach_metadata
from queuekit.dispatch.handle import Handle
from queuekit.dispatch.routing import route_jobs
from queuekit.errors import InvalidJob
from queuekit.jobs import tracing
from queuekit.jobs.hooks import dispatch_hooks
from queuekit.jobs.options import WorkflowOptions, check
from queuekit.settings.connections import Connection, configuration
from queuekit.workflows.handles import BatchHandle, ChainHandle, StepHandle

H = TypeVar("H", BatchHandle, ChainHandle)

MOST_STEPS, DEEPEST = 1000, 16


class Workflow(Generic[H]):
    """Made by `chain` or `batch`. It can be dispatched, or be part of another."""

    def __init__(
        self,
        parts: Sequence["Part"],
        callbacks: dict[str, "Part"] | None = None,
        allow_failures: bool = False,
    ) -> None:
        """A chain has no callbacks, not even an empty set of them."""
        self.parts = parts
        self.callbacks = callbacks
        self.allow_failures = allow_failures
        self.metadata: dict[str, Any] = {}
        self._options: dict[str, Any] = {}
        inner = [*parts, *(callbacks or {}).values()]
        for part in inner:
            _check_part(part)
        self.depth: int = 1 + max((p.depth for p in inner if isinstance(p, Workflow)), default=0)
        if self.depth > DEEPEST:
            raise InvalidJob(
                f"Workflows nest at most {DEEPEST} deep. Give one chain all the steps."
            )

    def options(self, **options: Unpack[WorkflowOptions]) -> Self:
        """The same workflow, dispatched with these options."""
        amended = object.__new__(type(self))
        given = check(options, WorkflowOptions, "A workflow")
        earlier = {} if "transaction" in given else self._options
        metadata = self.metadata | given.pop("metadata", {})
        vars(amended).update(vars(self), metadata=metadata, _options=earlier | given)
        return amended

    def dispatch(self) -> H:
        handle: H = self._prepare(blocking=True).send()
        return handle

    def adispatch(self) -> Coroutine[Any, Any, H]:
        return self._prepare(blocking=False).asend()

    def _prepare(self, *, blocking: bool) -> Dispatch:
        builder = Builder()
        node = builder.node(self, new_id())
        connection = builder.connection()
        dispatch = Dispatch(_handle(node, connection.name))
        if tracing.tracer():
            dispatch.span = tracing.start_sending(builder.jobs)
        jobs = launch(node, Setting())
        check_carried(jobs, connection)
        transaction, after_commit = builder.way()
        handles: list[Handle[Any]] = [Handle(job.id, job.queue, connection.name) for job in jobs]
        route_jobs([(connection, transaction, after_commit, jobs, handles)], dispatch, blocking)
        return dispatch


Part = Call[Any] | Workflow[Any]


def chain(*steps: Part) -> Workflow[ChainHandle]:
    """Run the steps one after another, each once the one before it has succeeded."""
    if len(steps) == 1 and isinstance(steps[0], Iterable):
        raise InvalidJob("chain takes its steps one by one. For a list, write chain(*steps).")
    if not 0 < len(steps) <= MOST_STEPS:
        raise InvalidJob(
            f"A chain has 1 to {MOST_STEPS:,} steps, and this one has {len(steps):,}. For a longer "
            "sequence, dispatch a job with ordered=True."
        )
    return Workflow(steps)


def batch(
    calls: Iterable[Part],
    *,
    then: Part | None = None,
    catch: Part | None = None,
    finally_: Part | None = None,
    allow_failures: bool = False,
) -> Workflow[BatchHandle]:
    """Run the calls side by side.

    `catch` follows the first failure, `then` the success of all, and `finally_` the end of all.
    With `allow_failures`, a failed member does not keep the batch from succeeding.
    """
    if isinstance(calls, Call | Workflow):
        raise InvalidJob("batch takes a list of calls, as in batch([a.bind(), b.bind()]).")
    given = {"catch": catch, "then": then, "finally": finally_}
    callbacks = {name: part for name, part in given.items() if part is not None}
    return Workflow(list(calls), callbacks, bool(allow_failures))


class Builder:
    """Gives each job its id, and checks that all go to one store."""

    def __init__(self, inherited: Mapping[str, Any] | None = None) -> None:
        """`inherited` is the metadata of the job that adds these to its batch."""
        self._inherited = inherited or {}
        self._metadata: dict[str, Any] = {}
        """That of the workflows around the part which is being built."""
        self.jobs: list[Envelope] = []
        self._routes: dict[int, Route] = {}
        self._options: list[dict[str, Any]] = []

    def node(self, part: Part, first: str) -> Node:
        """The other ids follow from that of its first job, so a repeat makes no twins."""
        if isinstance(part, Call):
            self._routes[id(part.route)] = part.route
            job = envelope(first, part.route.target, part.payload)
            job.group = part.group
            if dispatch_hooks or self._metadata or self._inherited:
                attach_metadata([job], self._metadata, self._inherited)
            self.jobs.append(job)
            return Step(job)
        self._options.append(part._options)
        outer, self._metadata = self._metadata, self._metadata | part.metadata
        node = self._workflow(part, first)
        self._metadata = outer
        return node

    def _workflow(self, part: Workflow[Any], first: str) -> Node:
        # A workflow shares its first job with the one around it, but not its depth.
        others = (derived_id(first, part.depth, number) for number in count())
        if part.callbacks is None:
            ids = (next(others) if n else first for n in count())
            return Series([self.node(step, next(ids)) for step in part.parts])
        own = next(others)
        nodes = self.members(list(part.callbacks.values()), next(others))  # ids that keep the order
        callbacks = dict(zip(part.callbacks, nodes, strict=True))
        return Fan(own, self.members(part.parts, own), callbacks, part.allow_failures)

    def members(self, parts: Sequence[Part], part_id: str) -> list[Node]:
        return [self.node(part, member_id(part_id, index)) for index, part in enumerate(parts)]

    def connection(self) -> Connection:
        routes = self._routes.values()
        connections = {configuration().connection(route.target.connection) for route in routes}
        if len(connections) > 1:
            names = " and ".join(sorted(each.name for each in connections))
            raise InvalidJob(f"A workflow's jobs must share one connection, and these use {names}.")
        return connections.pop() if connections else configuration().connection()

    def way(self) -> tuple[Any, bool]:
        """The `transaction` and `after_commit` that the workflow, or any part of it, asks for."""
        asked = [(route.transaction, route.after_commit) for route in self._routes.values()]
        asked += [(own.get("transaction"), own.get("after_commit", True)) for own in self._options]
        named = {id(each): each for each, joins in asked if joins and each is not None}
        at_once = not all(joins for _, joins in asked)
        if len(named) + at_once > 1:
            raise InvalidJob(
                "A workflow is dispatched as a whole, and its parts differ in transaction or "
                "after_commit. Give that option once, in the outermost workflow's options()."
            )
        return next(iter(named.values()), None), not at_once


def check_carried(jobs: Sequence[Envelope], connection: Connection) -> None:
    """Later steps and callbacks wait inside a job, and so are bound by its limit of size."""
    limit = max(connection.max_payload, BATCH_BYTES)
    for job in jobs:
        size = len(job.payload if job.queue == WORKFLOW_QUEUE else job.headers)
        if size > limit:
            raise InvalidJob(
                f"The later steps and callbacks of this workflow take {size:,} bytes, over the "
                f"limit of {limit:,}. Pass them less data, or let a member of a batch add the "
                "others with current_batch().add()."
            )


def _check_part(part: object) -> None:
    if isinstance(part, Call) and part.key:
        raise InvalidJob(
            f"{part.route.target.name} is unique or debounced, so it might not be stored, and a "
            "workflow would wait for it for ever. Use a job without those options."
        )
    if not isinstance(part, Call | Workflow):
        raise InvalidJob(
            "A workflow is made of calls made with .bind(), such as send.bind(42), and of other "
            f"workflows. It was given {type(part).__name__}."
        )


def _handle(node: Node, connection: str) -> Any:
    if isinstance(node, Fan):
        return BatchHandle(node.id, connection)
    if isinstance(node, Series):
        inner = (_handle(step, connection) for step in node.steps)
        steps = [step for each in inner for step in getattr(each, "steps", [each])]
        for position, step in enumerate(steps):
            if isinstance(step, StepHandle):
                step.before = steps[:position]
        return ChainHandle(steps)
    job = node.job
    return StepHandle(job.id, job.queue, connection, job.name, bool(read_headers(job.headers).keep))
