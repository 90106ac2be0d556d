"""The batch of the job that is running, to which a member can add others."""

import logging
from collections.abc import Coroutine, Iterable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import msgspec

from queuekit.contracts import BATCH_BYTES, Settlement, Signal
from queuekit.contracts.batching import sized
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH, Link
from queuekit.dispatch.call import Call
from queuekit.dispatch.handle import store_of
from queuekit.errors import InvalidJob, QueueError, Release
from queuekit.ids import derived_id
from queuekit.jobs import tracing
from queuekit.jobs.running import running
from queuekit.lifecycle import moved, once
from queuekit.lifecycle.batch_state import Addition, added_signal
from queuekit.settings.connections import configuration
from queuekit.workflows.handles import BatchHandle
from queuekit.workflows.layout import Layout, Node
from queuekit.workflows.workflow import Part, batch, connection_of

log = logging.getLogger("queuekit")

_UNTIL_MOVED = 60.0
"""Seconds until a member whose batch is in another store runs again."""
_REMEMBERED = 7 * once.DAY
"""A member that runs again within so many seconds does not add the same calls twice."""

_additions: ContextVar[Mapping[str, int]] = ContextVar(
    "queuekit.additions", default=MappingProxyType({})
)
"""How often this run has added the same calls."""


class CurrentBatch(BatchHandle):
    member_of: Link | None
    """The batch of which the running job is a member, or None if the job is a callback."""

    def add(self, calls: Iterable[Part]) -> None:
        """Dispatch more members now, whatever transaction is open. If this job runs again and
        adds the same calls, they are not added twice."""
        self._store(self._additions(calls))

    def aadd(self, calls: Iterable[Part]) -> Coroutine[Any, Any, None]:
        """`add` without blocking the event loop."""
        import asyncio

        return asyncio.to_thread(self._store, self._additions(calls))

    def _store(self, additions: list[Signal]) -> None:
        """Send the additions to the batch, each with a marker that stops it being sent twice.

        They are stored before this member ends, so the batch cannot end without them.
        """
        for signal in additions:
            marker = once.marker(derived_id(signal.name), _REMEMBERED)
            write = Settlement(signal.queue, signals=[signal], results=[marker])
            store = store_of(self.connection)
            if (conflicts := store.settle(write)) and not conflicts.taken:
                if moved.is_unfinished(store):
                    log.warning("A member of %s cannot add to it yet. %s", self.id, moved.ELSEWHERE)
                    raise Release(_UNTIL_MOVED)
                raise QueueError(
                    f"The batch {self.id} is not in this store, so nothing can be added to it. "
                    "It has been moved, or another run of this member has already ended."
                )

    def _additions(self, calls: Iterable[Part]) -> list[Signal]:
        """Lay the calls out as jobs, and return the signals that carry them to the batch."""
        if self.member_of is None:
            raise InvalidJob(
                "Only a member can add to its batch. In a callback, dispatch a new one."
            )
        member, parts = running.get().job, batch(calls).parts
        own = configuration().connection(self.connection)
        if parts and (asked := connection_of(parts)).primary is not own.primary:
            raise InvalidJob(f"This batch is on {self.connection}, and not {asked.name}.")
        shapes = [msgspec.msgpack.encode(_shape(part)) for part in parts]
        content = derived_id(member.id, shapes)
        times, additions = _additions.get().get(content, 0), []
        for number, some in enumerate(sized(parts, map(len, shapes))):
            # A second run makes the same ids. They begin as the batch's does, to sort near it.
            prefix = self.id[:8] + derived_id(content, times, number)[:16]
            layout = Layout(prefix, own.max_payload, read_headers(member.headers).metadata)
            part, jobs = layout.added(some, self.member_of)
            if tracing.tracer():
                tracing.stamp([job for job in jobs if job.name != BATCH])
            additions.append(added_signal(self.member_of, Addition(part, jobs)))
            _check_size(additions[-1], own.max_payload)
        _additions.set({**_additions.get(), content: times + 1})
        return additions


def _check_size(addition: Signal, most_payload: int) -> None:
    if len(addition.value) > (limit := 3 * BATCH_BYTES + most_payload):
        raise InvalidJob(
            f"A workflow that is added to a batch may take {limit:,} bytes, and this takes "
            f"{len(addition.value):,}. Add its jobs as members of their own, or pass them less."
        )


def _shape(part: Node) -> object:
    """Return the data by which a part is recognised as the same one in a later run."""
    if isinstance(part, Call):
        return part.route.target.name, part.route.target.queue, part.payload
    return [_shape(each) for each in (*part.parts, *(part.callbacks or {}).values())]


def current_batch() -> CurrentBatch:
    """The batch of which the calling job is a member, or a callback."""
    run = running.get(None)
    place = read_headers(run.job.headers).place if run else None
    if not (run and place and (link := place.batch or place.callback_of)):
        raise QueueError("current_batch() was called outside a batch's members and callbacks.")
    return CurrentBatch(link.id, configuration().connection(run.host.connection).name, place.batch)
