"""What a job knows about the workflow that it is part of.

All the jobs of a workflow are stored at its dispatch, and each waits for a signal from the job
before it. Their ids are consecutive numbers, so one `Span` names any stretch of the workflow.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

BATCH = "@batch"
"""The name of a batch's job, and of its record in the history."""


class Span(NamedTuple):
    """Jobs with consecutive ids. The last eight hex digits of an id are its number."""

    first: str
    size: int

    def id(self, index: int) -> str:
        return f"{self.first[:-8]}{int(self.first[-8:], 16) + index:08x}"

    def holds(self, id: str) -> bool:
        if self.size <= 1 or len(id) != len(self.first):
            return self.size == 1 and id == self.first
        return self.first <= id <= self.id(self.size - 1)

    def ids(self) -> list[str]:
        prefix, start = self.first[:-8], int(self.first[-8:], 16)
        return [f"{prefix}{number:08x}" for number in range(start, start + self.size)]


def first_id(id: str) -> str:
    """Return the id of a workflow's first job, given the id of any of its jobs."""
    return id[:-8] + "00000000"


def split_spans(spans: Iterable[Span], count: int) -> tuple[list[str], list[Span]]:
    """The first ids, up to so many, and the spans that are left."""
    ids: list[str] = []
    left = []
    for span in spans:
        taken = min(span.size, count - len(ids))
        if taken:
            ids += Span(span.first, taken).ids()
        if taken < span.size:
            left.append(Span(span.id(taken), span.size - taken))
    return ids, left


def pages(spans: Iterable[Span], size: int) -> Iterator[list[str]]:
    ids, left = split_spans(spans, size)
    while ids:
        yield ids
        ids, left = split_spans(left, size)


class Link(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """Another job of the workflow, which this one signals."""

    queue: str
    id: str
    takes_value: bool = False
    """Whether that job needs the value which this one returns."""


class Caller(Struct, array_like=True, frozen=True, gc=False):
    """The durable job that waits for the end of a workflow."""

    queue: str
    id: str
    called: str
    """The id of the workflow's first job."""
    is_ordered: bool = False


class Place(Struct, omit_defaults=True, frozen=True, gc=False):
    """The place of a job, or of a batch, in its workflow."""

    next: Link | None = None
    """The step that starts when this one has succeeded."""
    later: tuple[Span, ...] = ()
    """All the later steps with their members, which are discarded if this one is cancelled."""
    batch: Link | None = None
    """The batch of which this job, or its chain, is a member."""
    part: str = ""
    """Which call of `add` brought the member. Empty for those that the batch began with."""
    index: int = 0
    """The member's position in its part."""
    callback_of: Link | None = None
    caller: Caller | None = None

    @property
    def gives_value(self) -> bool:
        receiver = self.next or self.batch
        return receiver.takes_value if receiver else self.caller is not None
