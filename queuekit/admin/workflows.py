"""Reads one page of a workflow's steps, and one page of a batch's members.

A stored job names the step after it, and a batch names its members, also once it has closed. The
record of any other finished job names nothing, but the step after it has the next id.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from queuekit.admin.batches import BatchDetails
from queuekit.admin.workflow_jobs import Node, Nodes, Row
from queuekit.contracts import BATCH_JOBS, Backend
from queuekit.contracts.workflow import Span, split_spans
from queuekit.ids import time_of

_MOST_STEPS = 3000
_FIRST_READ = 16
"""Steps are read so many at once at first. As many in a row without a record end the workflow."""
_MOST_CALLBACK_JOBS = 10
_MOST_JOBS = 1 << 24
"""An id that ends in a greater number is taken to be random."""


class Rows(Struct):
    rows: list[Row]
    offset: int
    total: int


class BatchView(Struct):
    details: BatchDetails
    members: Rows
    """The first job of each member, and after those the members' other jobs."""
    unlisted: int
    """How many members cannot be listed: those that were added or migrated, and have ended."""
    callbacks: list[Row]
    inside: str | None
    """The id of the batch of which this one is a member or a callback."""


class WorkflowView(Struct):
    steps: Rows
    current: Row
    """The first step that has not succeeded, or else the last."""
    batch: BatchView | None
    """The one that was asked for, or that holds the job, or else the most relevant step."""


def is_in_workflow(store: Backend, id: str) -> bool:
    nodes = Nodes(store)
    if not _is_numbered(id):
        return any(node.place for node in nodes.stored([id]).values())
    neighbour = _with_number(id, abs(_number(id) - 1))
    own, other = nodes.read([id, neighbour])
    return bool(own.place or other.is_known)


def view(
    store: Backend, id: str, size: int, step: int | None = None, member: int | None = None
) -> WorkflowView | None:
    """`id` is that of any job or batch in the workflow. `step` and `member` count from 0, and
    choose the pages. Without them, the pages are those that hold `id`."""
    nodes = Nodes(store)
    (asked,) = nodes.read([id])
    if not asked.is_known or not (asked.place or asked.summary or _is_numbered(id)):
        return None
    around = list(_with_batches_around(nodes, asked))
    steps = _steps(nodes, around[-1])
    unfinished = (node for node in steps if node.is_known and node.state != "succeeded")
    current = next(unfinished, steps[-1])
    own = next((n for n, node in enumerate(steps) if node.holds(around[-1].id)), 0)
    offset = _page_start(own if step is None else step, len(steps), size)
    shown = steps[offset : offset + size]
    candidates = [*around, steps[own], current, *shown]
    batch = next((node for node in candidates if node.summary), None)
    return WorkflowView(
        Rows(nodes.rows(shown, [str(offset + n + 1) for n in range(size)]), offset, len(steps)),
        nodes.rows([current], [""])[0],
        _batch_view(nodes, batch, id, member, size) if batch else None,
    )


def _with_batches_around(nodes: Nodes, node: Node) -> Iterator[Node]:
    """The node, and then the batches that it lies in, from the innermost outwards."""
    seen = set()
    while node.is_known and node.id not in seen:
        yield node
        if not node.inside:
            return
        seen.add(node.id)
        (node,) = nodes.read([node.inside])


def _steps(nodes: Nodes, known: Node) -> list[Node]:
    """The steps of the outermost chain. `known` is one of them, or lies inside one."""
    numbered = _is_numbered(known.id)
    id: str | None = _with_number(known.id, 0) if numbered else known.id
    steps: list[Node] = []
    last, later, ahead, missing = None, list[Span](), _FIRST_READ, 0
    for _ in range(_MOST_STEPS):
        if id is None:
            break
        if not nodes.has_read(id):
            upcoming = [Span(id, ahead)] if numbered else later
            nodes.read(split_spans(upcoming, ahead)[0])
            ahead = min(4 * ahead, BATCH_JOBS)
        (node,) = nodes.read([id])
        if not node.inside:
            steps.append(node)
        missing = 0 if node.is_known else missing + 1
        if node.summary:
            ahead = _FIRST_READ
        if node.place and not node.inside:
            id, later = node.place.next.id if node.place.next else None, list(node.place.later)
            last = later[-1].id(later[-1].size - 1) if later else None
        elif (
            not numbered
            or id == last
            or (node.summary and not node.inside)
            or (missing >= _FIRST_READ and last is None and id > known.id)
        ):
            break
        else:
            id = _with_number(id, _number(id) + 1)
    while last is None and steps and not steps[-1].is_known:
        steps.pop()
    return steps or [known]


def _batch_view(nodes: Nodes, batch: Node, id: str, member: int | None, size: int) -> BatchView:
    heads = [span for part in batch.parts for span in part.heads]
    spans = [*heads, *(span for part in batch.parts for span in _without(part.jobs, part.heads))]
    members, total = sum(span.size for span in heads), sum(span.size for span in spans)
    offset = _page_start(_position(spans, id) if member is None else member, total, size)
    shown = nodes.read(_ids(spans, offset, size))
    labels = [str(n + 1) if n < members else "" for n in range(offset, offset + size)]
    callbacks = []
    for name, branch in batch.callbacks.items():
        jobs = nodes.read(_ids(branch.jobs, 0, _MOST_CALLBACK_JOBS))
        callbacks += nodes.rows(jobs, [name] * len(jobs))
    details = batch.details
    assert details
    rows = Rows(nodes.rows(shown, labels), offset, total)
    return BatchView(details, rows, details.total - members, callbacks, batch.inside)


def _without(spans: Sequence[Span], heads: Sequence[Span]) -> Iterator[Span]:
    """A member's first job is at the start of a span, so leaving it out shortens that span."""
    taken = {head.first: head.size for head in heads}
    for span in spans:
        if not (skipped := taken.get(span.first, 0)):
            yield span
        elif skipped < span.size:
            yield Span(span.id(skipped), span.size - skipped)


def _ids(spans: Sequence[Span], offset: int, count: int) -> list[str]:
    ids: list[str] = []
    for span in spans:
        ids += [span.id(n) for n in range(offset, min(span.size, offset + count - len(ids)))]
        offset = max(offset - span.size, 0)
    return ids


def _position(spans: Sequence[Span], id: str) -> int:
    """0 if the id is in none of them."""
    before = 0
    for span in spans:
        if span.holds(id):
            return before + (0 if id == span.first else _number(id) - _number(span.first))
        before += span.size
    return 0


def _page_start(position: int, total: int, size: int) -> int:
    return max(min(position, total - 1), 0) // size * size


def _is_numbered(id: str) -> bool:
    """Whether it is shaped like the id of a job that was dispatched with its workflow."""
    is_hex = len(id) == 32 and not id.strip("0123456789abcdef")
    return is_hex and time_of(id) is not None and _number(id) < _MOST_JOBS


def _number(id: str) -> int:
    return int(id[-8:], 16)


def _with_number(id: str, number: int) -> str:
    return f"{id[:-8]}{number:08x}"
