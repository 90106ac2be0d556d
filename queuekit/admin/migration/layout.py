"""Lays out the steps that have not had their turn as waiting jobs, under the ids that they have."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import msgspec
from msgspec.structs import replace

from queuekit.admin.migration import format1 as old
from queuekit.contracts import Envelope, Wait
from queuekit.contracts.queues import side_queue
from queuekit.contracts.spec import Headers, read_headers
from queuekit.contracts.workflow import BATCH, Link, Place, Span
from queuekit.lifecycle.batch_state import Branch, Part, Plan

_NAMES, _LOOKED_AT = 5, 100


class Layout:
    def __init__(self) -> None:
        self.jobs: list[Envelope] = []

    def before(self, steps: Sequence[old.Node], place: Place) -> Place:
        """Lay out the last steps of a chain, and return the place of the step before them."""
        for step in reversed(list(_flat(steps))):
            inside: list[Span] = []
            if isinstance(step, old.Step):
                job = _waiting(step.job, place)
            else:
                job, inside = self._batch(step, place)
            self.jobs.append(job)
            later = (Span(job.id, 1), *inside, *place.later)
            place = replace(place, next=Link(job.queue, job.id), later=later)
        return place

    def branch(self, node: old.Node, place: Place) -> Branch:
        """Lay out a whole member or callback."""
        start = self.before([node], place)
        assert start.next
        return Branch(start.next, start.later)

    def _batch(self, batch: old.Batch, place: Place) -> tuple[Envelope, list[Span]]:
        link = Link(side_queue(first_queue([batch])), batch.id)
        members = [
            self.branch(member, Place(batch=link, index=index))
            for index, member in enumerate(batch.members)
        ]
        heads = _joined(Span(member.head.id, 1) for member in members)
        jobs = _joined(span for member in members for span in member.jobs)
        names = dict.fromkeys(job.name for job in islice(_jobs_in([batch]), _LOOKED_AT))
        plan = Plan(
            Part("", heads, jobs, len(members)),
            {k: self.branch(node, Place(callback_of=link)) for k, node in batch.callbacks.items()},
            batch.allow_failures,
            names=list(names)[:_NAMES],
            dispatched_at=time.time(),
        )
        return replace(batch_job(link, plan, place), wait=Wait()), jobs


def batch_job(link: Link, plan: Plan, place: Place) -> Envelope:
    payload = msgspec.msgpack.encode(plan)
    return Envelope(link.id, link.queue, BATCH, payload, Headers(place=place).encode())


def new_headers(headers: str, place: Place | None) -> str:
    """Reading drops the headers that only format 1 has."""
    return replace(read_headers(headers), place=place).encode()


def first_queue(nodes: Iterable[old.Node]) -> str:
    return next((job.queue for job in _jobs_in(nodes)), "default")


def _waiting(job: Envelope, place: Place) -> Envelope:
    wait = Wait(delay=job.delay, not_before=job.at)
    return replace(job, headers=new_headers(job.headers, place), delay=0, at=None, wait=wait)


def _flat(nodes: Iterable[old.Node]) -> Iterator[old.Step | old.Batch]:
    for node in nodes:
        if isinstance(node, old.Chain):
            yield from _flat(node.steps)
        else:
            yield node


def _jobs_in(nodes: Iterable[old.Node]) -> Iterator[Envelope]:
    for step in _flat(nodes):
        if isinstance(step, old.Step):
            yield step.job
        else:
            yield from _jobs_in([*step.members, *step.callbacks.values()])


def _joined(spans: Iterable[Span]) -> list[Span]:
    """The same ids, with neighbours in one span."""
    joined: list[Span] = []
    for span in spans:
        if joined and joined[-1].id(joined[-1].size) == span.first:
            joined[-1] = Span(joined[-1].first, joined[-1].size + span.size)
        else:
            joined.append(span)
    return joined
