"""`durable.call`: dispatches a job or a workflow once, and waits for its end.

The ids of its jobs are saved before the jobs are stored. A run that follows a crash stores them
under the same ids again, which changes nothing if they have been stored before.
"""

from typing import Any

import msgspec

from queuekit.contracts import Envelope, grouping
from queuekit.contracts.retry import Awaited
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH, Caller, Span
from queuekit.dispatch import inline
from queuekit.dispatch.call import Call
from queuekit.errors import InvalidJob, JobFailed, Misuse
from queuekit.ids import new_id
from queuekit.jobs import tracing
from queuekit.jobs.handler import handlers
from queuekit.jobs.tags import Container
from queuekit.lifecycle import starting
from queuekit.lifecycle.durable.requests import Start
from queuekit.lifecycle.durable.saved import Saved
from queuekit.settings.connections import configuration
from queuekit.workflows.durable.emitting import EVENT_VALUES
from queuekit.workflows.durable.journal import Operation
from queuekit.workflows.durable.steps import returns_of
from queuekit.workflows.layout import Layout, Node, calls_in
from queuekit.workflows.workflow import Part, Workflow, connection_of


async def call(name: str, part: Part, *, blocking: bool) -> Any:
    with Operation("call", name, blocking=blocking) as operation:
        progress = await operation.begin()
        saved = operation.find("call")
        if not (saved and (operation.find("dispatched") or progress.end_of(saved))):
            saved = await _dispatch(operation, part, saved)
        operation.keeps_name = True
        if (end := progress.end_of(saved)) is None:
            await operation.wait(Awaited("call", operation.name))
        if end.kind == "failed":
            operation.save_if_it_goes_on(Saved("caught", operation.name, value=end.value))
        if end.kind != "returned":
            raise JobFailed(f"{operation.label} {end.value.note}")
        if not end.value.json:
            raise Misuse(f"{operation.label} has succeeded, but {end.value.note}.")
        operation.check_size(0)
        return _rebuilt(part, *end.value)


async def _dispatch(operation: Operation, part: Part, saved: Saved | None) -> Saved:
    prefix = (saved.jobs.first if saved and saved.jobs else new_id())[:24]
    try:
        jobs, span = _lay_out(operation, Workflow([part]), prefix)
    except InvalidJob as error:
        raise Misuse(f"{operation.label}: {error}") from None
    if not saved:
        operation.count()
        names = {each.route.target.name for each in calls_in(part)} & handlers.keys()
        secrets = {each for name in names for each in returns_of(handlers[name].function).secrets}
        saved = Saved("call", operation.name, secrets=tuple(secrets), jobs=span)
        await operation.save(saved)
    await operation.ask(Start(jobs))
    await operation.save(Saved("dispatched", operation.name))
    return saved


def _lay_out(operation: Operation, root: Workflow[Any], prefix: str) -> tuple[list[Envelope], Span]:
    """The workflow's jobs with its starter, and the span of those that are not callbacks."""
    job, host = operation.run.job, operation.run.host
    own, asked = configuration().connection(host.connection), connection_of([root])
    if asked.primary is not own.primary and any(c.route.target.connection for c in calls_in(root)):
        raise InvalidJob(f"This job is on {own.name}, and cannot wait for one on {asked.name}.")
    is_ordered = grouping.is_ordered(job.group)
    caller = Caller(job.queue, job.id, f"{prefix}00000000", is_ordered)
    layout = Layout(prefix, own.max_payload, read_headers(job.headers).metadata)
    head, jobs = layout.workflow(root, caller)
    if is_ordered and any((each.queue, each.group) == (job.queue, job.group) for each in jobs):
        raise InvalidJob("A job cannot wait for a later one of its own ordered group.")
    if not host.has_store:
        jobs = list(map(inline.at_once, jobs))
    if tracing.tracer():
        tracing.stamp([each for each in jobs if each.name != BATCH])
    return [*jobs, starting.starter(head, Span(head.id, len(jobs)))], Span(head.id, root.size)


def _rebuilt(part: Node | None, json: bytes, note: str) -> Any:
    """The value of a job, of a chain's last step or of a batch's members, by their annotations."""
    if isinstance(part, Call) and (handler := handlers.get(part.route.target.name)):
        return handler.returned.decode(json, note)
    if not isinstance(part, Workflow):
        return EVENT_VALUES.decode(json, note)
    if part.callbacks is None:
        return _rebuilt(part.parts[-1], json, note)
    try:
        values = msgspec.json.decode(json, type=list[msgspec.Raw])
        tags = msgspec.json.decode(note, type=Container).items if note else {}
    except msgspec.DecodeError:  # An earlier release has called something else by this name.
        return EVENT_VALUES.decode(json, note)
    assert isinstance(tags, dict)
    notes = {int(index): msgspec.json.encode(tag).decode() for index, tag in tags.items()}
    members = dict(enumerate(part.parts))
    return [_rebuilt(members.get(n), bytes(v), notes.get(n, "")) for n, v in enumerate(values)]
