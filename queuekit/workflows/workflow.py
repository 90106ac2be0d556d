"""`chain` and `batch`: from bound calls to a dispatch."""

from collections.abc import Coroutine, Iterable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar, Unpack

from queuekit.contracts import Envelope
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH, Span
from queuekit.dispatch.call import Call, Route
from queuekit.dispatch.dispatch import Dispatch
from queuekit.dispatch.handle import Handle
from queuekit.dispatch.routing import route_jobs
from queuekit.errors import InvalidJob
from queuekit.ids import new_id
from queuekit.jobs import tracing
from queuekit.jobs.options import WorkflowOptions, check
from queuekit.lifecycle import starting
from queuekit.lifecycle.batch_state import Callback
from queuekit.settings.connections import Connection, configuration
from queuekit.workflows.handles import BatchHandle, ChainHandle, StepHandle
from queuekit.workflows.layout import Layout, Node, calls_in, size_of

H = TypeVar("H", BatchHandle, ChainHandle)

MOST_STEPS, DEEPEST = 1000, 16


class Workflow(Generic[H]):
    """Made by `chain` or `batch`. It can be dispatched, or be part of another."""

    def __init__(
        self,
        parts: Sequence[Node],
        callbacks: dict[Callback, Node] | None = None,
        allow_failures: bool = False,
    ) -> None:
        """`callbacks` is None for a chain, and a dict, which may be empty, for a batch."""
        self.parts = parts
        self.callbacks = callbacks
        self.allow_failures = allow_failures
        self.metadata: dict[str, Any] = {}
        self._options: dict[str, Any] = {}
        inner = [*parts, *(callbacks or {}).values()]
        for part in inner:
            _check_part(part)
        self.size: int = sum(map(size_of, parts)) + (callbacks is not None)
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
        connection = connection_of([self])
        transaction, after_commit = _transaction_options(self)
        head, jobs = Layout(new_id()[:24], connection.max_payload, {}).workflow(self)
        steps = _step_handles(jobs, connection.name)
        dispatch = Dispatch(ChainHandle(steps) if self.callbacks is None else steps[0])
        if tracing.tracer():
            dispatch.span = tracing.start_sending([job for job in jobs if job.name != BATCH])
        handles: list[Handle[Any]] = [Handle(job.id, job.queue, connection.name) for job in jobs]
        jobs.append(starting.starter(head, Span(head.id, len(jobs))))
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
    given: dict[Callback, Part | None] = {"catch": catch, "then": then, "finally": finally_}
    callbacks: dict[Callback, Node] = {
        name: part for name, part in given.items() if part is not None
    }
    return Workflow(list(calls), callbacks, bool(allow_failures))


def connection_of(parts: Iterable[Node]) -> Connection:
    names = {route.target.connection for route in _routes(parts)}
    connections = set(map(configuration().connection, names))
    if len(connections) > 1:
        listed = " and ".join(sorted(each.name for each in connections))
        raise InvalidJob(f"A workflow's jobs must share one connection, and these use {listed}.")
    return connections.pop() if connections else configuration().connection()


def _transaction_options(root: Workflow[Any]) -> tuple[Any, bool]:
    """The `transaction` and `after_commit` that the workflow, or any part of it, asks for."""
    asked = [(route.transaction, route.after_commit) for route in _routes([root])]
    asked += [(own.get("transaction"), own.get("after_commit", True)) for own in _options(root)]
    named = {id(each): each for each, joins in asked if joins and each is not None}
    at_once = not all(joins for _, joins in asked)
    if len(named) + at_once > 1:
        raise InvalidJob(
            "A workflow is dispatched as a whole, and its parts differ in transaction or "
            "after_commit. Give that option once, in the outermost workflow's options()."
        )
    return next(iter(named.values()), None), not at_once


def _routes(parts: Iterable[Node]) -> Iterable[Route]:
    return {id(call.route): call.route for part in parts for call in calls_in(part)}.values()


def _options(workflow: Workflow[Any]) -> Iterator[dict[str, Any]]:
    yield workflow._options
    for part in (*workflow.parts, *(workflow.callbacks or {}).values()):
        if isinstance(part, Workflow):
            yield from _options(part)


def _check_part(part: object) -> None:
    if isinstance(part, Call) and (rule := part.route.key_and_group) and rule.has_key:
        raise InvalidJob(
            f"{part.route.target.name} is unique or debounced, so it might not be stored, and a "
            "workflow would wait for it for ever. Use a job without those options."
        )
    if not isinstance(part, Call | Workflow):
        raise InvalidJob(
            "A workflow is made of calls made with .bind(), such as send.bind(42), and of other "
            f"workflows. It was given {type(part).__name__}."
        )


def _step_handles(jobs: Sequence[Envelope], connection: str) -> list[Any]:
    """Return a handle for the first job, and for each step that follows it."""
    steps: list[Any] = []
    job: Envelope | None = jobs[0]
    while job:
        headers = read_headers(job.headers)
        if job.name == BATCH:
            steps.append(BatchHandle(job.id, connection))
        else:
            fields = job.id, job.queue, connection, job.name, bool(headers.keep)
            steps.append(StepHandle(*fields, steps=steps, position=len(steps)))
        following = headers.place and headers.place.next
        job = jobs[int(following.id[24:], 16)] if following else None
    return steps
