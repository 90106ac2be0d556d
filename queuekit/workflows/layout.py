"""Turns a workflow into waiting jobs with consecutive ids, each with its `Place` in its headers.

A *part* is a call, a chain or a batch. Its first job gets its number from the part around it, and
its other jobs are numbered consecutively. Callbacks are numbered after everything else, so that
cancelling the range of a batch's members leaves them alone.
"""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from queuekit.contracts import Envelope, Wait
from queuekit.contracts.queues import side_queue
from queuekit.contracts.spec import Headers, read_headers
from queuekit.contracts.workflow import BATCH, Caller, Link, Place, Span
from queuekit.dispatch.call import Call, CallWithPrevious
from queuekit.dispatch.dispatch_hooks import attach_metadata
from queuekit.jobs.hooks import dispatch_hooks
from queuekit.lifecycle.batch_state import Branch, Callback, Part, Plan

_MOST_NAMES, _SAMPLE = 5, 100
"""To describe a batch, up to `_MOST_NAMES` job names are taken from its first `_SAMPLE` calls."""
_ADDED = 1 << 31
"""The ids of added members count from here, so that their records do not look like a chain's."""


class Composite(Protocol):
    """A chain or a batch. `callbacks` is None for a chain, and a dict for a batch."""

    parts: Sequence["Node"]
    callbacks: dict[Callback, "Node"] | None
    allow_failures: bool
    metadata: dict[str, Any]
    size: int
    """How many jobs it has, without those of callbacks."""


Node = Call[Any] | Composite


class _Step(NamedTuple):
    """A call or a batch, with the metadata of the workflows around it."""

    node: Node
    metadata: Mapping[str, Any]


def size_of(node: Node) -> int:
    return 1 if isinstance(node, Call) else node.size


def calls_in(node: Node) -> Iterator[Call[Any]]:
    if isinstance(node, Call):
        yield node
    else:
        for part in (*node.parts, *(node.callbacks or {}).values()):
            yield from calls_in(part)


class Layout:
    def __init__(self, prefix: str, most_value_bytes: int, inherited: Mapping[str, Any]) -> None:
        """`inherited` is the metadata of the job that calls these, or adds them to its batch."""
        self._prefix = prefix
        self._most_value_bytes = most_value_bytes
        self._inherited = inherited
        self._jobs: dict[int, Envelope] = {}
        self._first_number = 0
        self._end = 0
        """The first number that is not taken."""
        self._callbacks: deque[tuple[Node, int, Place, Mapping[str, Any]]] = deque()

    def workflow(
        self, root: Composite, caller: Caller | None = None
    ) -> tuple[Link, list[Envelope]]:
        """Return a link to the workflow's first job, and all its jobs in the order of their ids."""
        self._end = root.size
        _refuse_previous(root)
        self._lay_out(root, 0, 1, Place(caller=caller), {})
        return self._link(root, 0), self._finish()

    def added(self, members: Sequence[Node], batch: Link) -> tuple[Part, list[Envelope]]:
        """Lay out members to add to a running batch, and return their `Part` and their jobs."""
        self._end, self._first_number = sum(map(size_of, members)), _ADDED
        for member in members:
            _refuse_previous(member)
        return self._members(members, 0, batch, self._prefix, {}), self._finish()

    def _finish(self) -> list[Envelope]:
        while self._callbacks:
            node, first, place, metadata = self._callbacks.popleft()
            self._lay_out(node, first, first + 1, place, metadata)
        return [self._jobs[number] for number in range(self._end)]

    def _lay_out(
        self, node: Node, first: int, rest: int, place: Place, metadata: Mapping[str, Any]
    ) -> None:
        """Make a part's jobs.

        The first gets the number `first`, and the others count from `rest`.
        """
        if isinstance(node, Call):
            self._jobs[first] = self._job(node, first, place, metadata)
            return
        steps, end = list(_steps(node, metadata)), rest + node.size - 1
        for position, (step, its_metadata) in enumerate(steps, 1):
            following, own = rest + size_of(step) - 1, place
            if position < len(steps):
                later = (Span(self._id(following), end - following),)
                own = replace(place, next=self._link(steps[position].node, following), later=later)
            if isinstance(step, Call):
                self._jobs[first] = self._job(step, first, own, its_metadata)
            else:
                self._jobs[first] = self._batch(step, first, rest, own, its_metadata)
            first, rest = following, following + 1

    def _job(
        self, call: Call[Any], number: int, place: Place, metadata: Mapping[str, Any]
    ) -> Envelope:
        job = call.route.target.envelope(self._id(number), call.payload)
        job.group, job.wait = call.group, Wait(delay=job.delay, not_before=job.at)
        job.delay, job.at = 0, None
        if dispatch_hooks or metadata or self._inherited:
            attach_metadata([job], metadata, self._inherited)
        job.headers = replace(read_headers(job.headers), place=place).encode()
        return job

    def _batch(
        self, batch: Composite, number: int, rest: int, place: Place, metadata: Mapping[str, Any]
    ) -> Envelope:
        link, callbacks = self._link(batch, number), batch.callbacks or {}
        collects = place.gives_value or ("then" in callbacks and _takes_value(callbacks["then"]))
        itself = Link(link.queue, link.id, collects)
        branches = {}
        for name, callback in callbacks.items():
            if name != "then":
                _refuse_previous(callback)
            first, self._end = self._end, self._end + size_of(callback)
            jobs = [Span(self._id(first), size_of(callback))]
            branches[name] = Branch(self._link(callback, first), jobs)
            self._callbacks.append((callback, first, Place(callback_of=itself), metadata))
        calls = (call for member in batch.parts for call in calls_in(member))
        names = dict.fromkeys(call.route.target.name for call in islice(calls, _SAMPLE))
        plan = Plan(
            self._members(batch.parts, rest, itself, "", metadata),
            branches,
            batch.allow_failures,
            self._most_value_bytes if collects else 0,
            list(names)[:_MOST_NAMES],
            time.time(),
        )
        # A batch has no arguments. The name in `previous` only makes it pass the value to its
        # members.
        headers = Headers(place=place, previous=("members",) if link.takes_value else ())
        payload = msgspec.msgpack.encode(plan)
        return Envelope(link.id, link.queue, BATCH, payload, headers.encode(), wait=Wait())

    def _members(
        self,
        members: Sequence[Node],
        first: int,
        batch: Link,
        part: str,
        metadata: Mapping[str, Any],
    ) -> Part:
        rest = first + len(members)
        for index, member in enumerate(members):
            place = Place(batch=batch, part=part, index=index)
            self._lay_out(member, first + index, rest, place, metadata)
            rest += size_of(member) - 1
        heads, jobs = Span(self._id(first), len(members)), Span(self._id(first), rest - first)
        return Part(part, [heads], [jobs], len(members))

    def _link(self, node: Node, number: int) -> Link:
        head = next(_steps(node, {})).node
        if isinstance(head, Call):
            return Link(head.route.target.queue, self._id(number), _takes_value(head))
        # A batch is kept in the side queue of its first job's queue, so that one write can usually
        # change both the batch and its members.
        queue = next((call.route.target.queue for call in calls_in(head)), "default")
        return Link(side_queue(queue), self._id(number), _takes_value(head))

    def _id(self, number: int) -> str:
        return f"{self._prefix}{self._first_number + number:08x}"


def _steps(node: Node, metadata: Mapping[str, Any]) -> Iterator[_Step]:
    """A chain's steps, with those of the chains inside it. Anything else is one step."""
    if isinstance(node, Call):
        yield _Step(node, metadata)
    elif node.callbacks is not None:
        yield _Step(node, {**metadata, **node.metadata})
    else:
        for part in node.parts:
            yield from _steps(part, {**metadata, **node.metadata})


def _first_calls(node: Node) -> Iterator[Call[Any]]:
    """Yield the calls that start as soon as this part does."""
    if isinstance(node, Call):
        yield node
    else:
        for part in node.parts[:1] if node.callbacks is None else node.parts:
            yield from _first_calls(part)


def _takes_value(node: Node) -> bool:
    return any(isinstance(call, CallWithPrevious) for call in _first_calls(node))


def _refuse_previous(node: Node) -> None:
    """Raise if a part that has no step before it starts with a call that uses `PREVIOUS`."""
    for call in _first_calls(node):
        call.require_complete()
