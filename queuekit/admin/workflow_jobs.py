"""Looks up the jobs and batches of a workflow, wherever each one is by now."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from queuekit.admin.batches import BatchDetails, details_of
from queuekit.contracts import Backend, StoredJob
from queuekit.contracts.batching import by_queue
from queuekit.contracts.queues import is_internal
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH, Place, Span
from queuekit.dispatch.info import JobInfo, finished_info, stored_info
from queuekit.history.reading import FinishedJob, HistoryReader
from queuekit.lifecycle import batches, results
from queuekit.lifecycle.batch_state import Branch, Callback, Part, Summary
from queuekit.lifecycle.results import Kept
from queuekit.lifecycle.status import Status, status_of

_LARGE_AT_ONCE = 20
"""How many values of unknown size one call asks for."""


class Row(Struct):
    """One job or batch in a list. `job` and `batch` are both None for an id without a record."""

    id: str
    label: str
    """Its number, the name of its callback, or empty."""
    job: JobInfo | None
    batch: BatchDetails | None


class Node(Struct):
    """What is known about one id."""

    id: str
    job: StoredJob | FinishedJob | Kept | None = None
    place: Place | None = None
    summary: Summary | None = None
    """Only a batch has this, and the fields after it."""
    parts: Sequence[Part] = ()
    callbacks: dict[Callback, Branch] = {}

    @property
    def is_known(self) -> bool:
        return self.job is not None or self.summary is not None

    @property
    def state(self) -> Status:
        if isinstance(known := self.summary or self.job, StoredJob):
            return status_of(known)
        return known.state if known else "unknown"

    @property
    def details(self) -> BatchDetails | None:
        return details_of(self.id, self.summary) if self.summary else None

    @property
    def inside(self) -> str | None:
        """The id of the batch of which it is a member or a callback."""
        link = self.place and (self.place.batch or self.place.callback_of)
        return link.id if link else None

    @property
    def spans(self) -> list[Span]:
        """The jobs of a batch's members."""
        return [span for part in self.parts for span in part.jobs]

    def holds(self, id: str) -> bool:
        of_callbacks = (span for branch in self.callbacks.values() for span in branch.jobs)
        return id == self.id or any(span.holds(id) for span in (*self.spans, *of_callbacks))


class Nodes:
    """Reads each id once."""

    def __init__(self, store: Backend) -> None:
        self._store = store
        self._read: dict[str, Node] = {}

    def has_read(self, id: str) -> bool:
        return id in self._read

    def read(self, ids: Sequence[str]) -> list[Node]:
        """Try the stored jobs, then the history, then the results.

        The write that deletes a job adds its record, so one that ends meanwhile is not missed.
        """
        for source in (self.stored, self._finished, self._kept):
            if unread := [id for id in ids if id not in self._read]:
                self._read |= source(unread)
        return [self._read.setdefault(id, Node(id)) for id in ids]

    def rows(self, nodes: Sequence[Node], labels: Sequence[str]) -> list[Row]:
        # Without its payload, the secrets of a job could not be hidden in its error.
        large = [n.id for n in nodes if isinstance(n.job, StoredJob) and not n.job.payload]
        whole = {job.id: job for ids in _in_chunks(large) for job in self._store.find(ids)}
        return [
            Row(node.id, label, _info(node.id, whole.get(node.id, node.job)), node.details)
            for node, label in zip(nodes, labels, strict=False)
        ]

    def stored(self, ids: Sequence[str]) -> dict[str, Node]:
        jobs = self._store.find(ids, small=True)
        found = {
            job.id: Node(job.id, job, read_headers(job.headers).place)
            for job in jobs
            if not is_internal(job.queue)
        }
        for own in by_queue(job for job in jobs if job.name == BATCH).values():
            for id, (job, plan, state) in (loaded := batches.load(self._store, own)).items():
                added = (part for _, part in state.parts.values() if part.id != plan.members.id)
                place, parts = read_headers(job.headers).place, [plan.members, *added]
                found[id] = Node(id, None, place, loaded[id].summary, parts, plan.callbacks)
        # A batch that has closed since it was found has lost its signals, and has left a result.
        return found | self._kept([job.id for job in jobs if job.name == BATCH])

    def _finished(self, ids: Sequence[str]) -> dict[str, Node]:
        found = {}
        for id, record in HistoryReader(self._store).find_many(ids).items():
            if record.name != BATCH:
                found[id] = Node(id, record)
                continue
            with suppress(msgspec.DecodeError):
                found[id] = _closed(id, msgspec.json.decode(record.arguments, type=Summary))
        return found

    def _kept(self, ids: Sequence[str]) -> dict[str, Node]:
        """A result can outlast the history, or stand in for one that is turned off."""
        found = {}
        for each in (each for some in _in_chunks(ids) for each in self._store.read_results(some)):
            if summary := batches.summary_in(kept := results.decode(each.value)):
                found[each.id] = _closed(each.id, summary)
            elif kept and kept.state != "failed":
                found[each.id] = Node(each.id, kept)
        return found


def _closed(id: str, summary: Summary) -> Node:
    if not (outline := summary.outline):
        return Node(id, summary=summary)
    return Node(id, None, outline.place, summary, [outline.members], outline.callbacks)


def _info(id: str, job: StoredJob | FinishedJob | Kept | None) -> JobInfo | None:
    if isinstance(job, StoredJob):
        return stored_info(job)
    if isinstance(job, FinishedJob):
        return finished_info(job)
    return JobInfo(id, job.name, job.queue, job.state, None) if job else None


def _in_chunks(ids: Sequence[str]) -> list[Sequence[str]]:
    return [ids[at : at + _LARGE_AT_ONCE] for at in range(0, len(ids), _LARGE_AT_ONCE)]
