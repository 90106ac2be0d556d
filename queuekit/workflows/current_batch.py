"""The batch of the job that is running, to which a member can add others."""

from collections.abc import Coroutine, Iterable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import msgspec

from queuekit.contracts.batching import sized
from queuekit.contracts.spec import Member, derived_id, read_headers
from queuekit.contracts.workflow import Opening, launch_members, part_id
from queuekit.dispatch import inline
from queuekit.dispatch.handle import store_of
from queuekit.errors import InvalidJob, QueueError
from queuekit.jobs import tracing
from queuekit.jobs.running import running
from queuekit.lifecycle import tallies
from queuekit.lifecycle.tallies import News
from queuekit.settings.connections import configuration
from queuekit.workflows.building import Builder, Part, Workflow, batch, check_carried
from queuekit.workflows.handles import BatchHandle

_additions: ContextVar[Mapping[str, int]] = ContextVar(
    "queuekit.additions", default=MappingProxyType({})
)
"""How often this run has added the same calls."""


class CurrentBatch(BatchHandle):
    member: Member | None
    within: tuple[str, ...]

    def add(self, calls: Iterable[Part]) -> None:
        """Dispatch more members now, whatever transaction is open. If this job runs again and
        adds the same calls, they are not added twice."""
        self._store(self._openings(calls))

    def aadd(self, calls: Iterable[Part]) -> Coroutine[Any, Any, None]:
        """`add` without blocking the event loop."""
        import asyncio

        return asyncio.to_thread(self._store, self._openings(calls))

    def _store(self, openings: list[Opening]) -> None:
        store = store_of(self.connection)
        for opening in openings:
            if store.read_records(tallies.PARTS + self.id, [opening.part]):
                continue
            if configuration().connection(self.connection).kind == "sync":
                inline.run_all([opening.as_job()])
            else:
                store.push([opening.as_job()])
            # Before this member ends, or the batch could end without them.
            tallies.update(store, {self.id: News(openings=[opening])})

    def _openings(self, calls: Iterable[Part]) -> list[Opening]:
        if self.member is None:
            raise InvalidJob(
                "Only a member can add to its batch. In a callback, dispatch a new one."
            )
        member = running.get().job
        parts, openings = batch(calls).parts, []
        builder = Builder(read_headers(member.headers).metadata)
        drafts = [msgspec.msgpack.encode(_shape(part)) for part in parts]
        content = derived_id(member.id, drafts)
        times = _additions.get().get(content, 0)
        for number, some in enumerate(sized(parts, map(len, drafts))):
            part = part_id(derived_id(content, times, number), len(some))
            nodes = builder.members(some, part)
            if tracing.tracer():
                tracing.stamp(builder.jobs)
                builder.jobs.clear()
            jobs = launch_members(nodes, self.id, part, self.within, once=True)
            check_carried(jobs, connection := builder.connection())
            if connection.primary is not configuration().connection(self.connection).primary:
                raise InvalidJob(f"This batch is on {self.connection}, and not {connection.name}.")
            openings.append(Opening(self.id, part, len(some), jobs=jobs))
        _additions.set({**_additions.get(), content: times + 1})
        return openings


def _shape(part: Part) -> object:
    """What makes a part the same as in an earlier run."""
    if isinstance(part, Workflow):
        return [_shape(each) for each in (*part.parts, *(part.callbacks or {}).values())]
    return part.route.target.name, part.route.target.queue, part.payload


def current_batch() -> CurrentBatch:
    """The batch of which the calling job is a member, or a callback."""
    run = running.get(None)
    headers = read_headers(run.job.headers if run else "")
    if not run or not (id := headers.member.batch if headers.member else headers.about):
        raise QueueError("current_batch() was called outside a batch's members and callbacks.")
    connection = configuration().connection(run.host.connection)
    return CurrentBatch(id, connection.name, headers.member, headers.within)
