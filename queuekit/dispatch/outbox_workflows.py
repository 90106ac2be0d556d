"""Takes workflows into an outbox, and from there to their store.

Several processes may deliver one workflow at once, and any of them may be killed. Two rules keep a
step from running twice, and a copy of a finished step from waiting for ever:

1. A workflow is started only after all its jobs have arrived and their rows have been deleted. So
   whoever comes later finds no row to deliver again.
2. The start leaves a marker in each of the workflow's queues, and a job is stored only where there
   is none. That stops a process which read the rows earlier and was then held up.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from queuekit.contracts import BATCH_JOBS, Backend, Envelope, Settlement, Signal, StoredJob
from queuekit.contracts.batching import batches, chunks
from queuekit.contracts.queues import main_queue
from queuekit.contracts.workflow import Span, pages
from queuekit.dispatch.outbox_rows import OUTBOX, unwrap, wrap_all
from queuekit.errors import OutcomeUnknown, QueueError, WriteRefused
from queuekit.lifecycle import once, starting
from queuekit.lifecycle.follow_ups import FOLLOW_UP, FollowUp, read_follow_up

_START_REMEMBERED = 3600.0
"""A process that is held up for longer than this, in the middle of a write, breaks rule 2."""
_LARGE_AT_ONCE = 8
"""The most rows with large payloads to read in one call."""


class _Workflow(NamedTuple):
    starter: Envelope
    jobs: Span
    start: Signal
    queues: Sequence[str]

    @classmethod
    def of(cls, starter: Envelope) -> "_Workflow":
        work = read_follow_up(starter.payload)
        assert work.starts
        return cls(starter, work.starts, work.signals[0], work.queues)


def read_work(job: Envelope) -> FollowUp:
    """What a starter or a guard is to do. Any other job has an empty one."""
    return read_follow_up(job.payload) if job.name == FOLLOW_UP else FollowUp()


class Transit:
    """The way from one queue of an outbox to its destination. Each call can be repeated."""

    def __init__(self, outbox: Backend, queue: str, destination: Backend) -> None:
        self._outbox, self._queue, self._destination = outbox, queue, destination

    def deliver(self, starters: Sequence[Envelope]) -> None:
        """Carry and start these workflows. The caller then deletes the rows of their starters."""
        self.carry(starters)
        for starter in starters:
            self.start(starter)

    def carry(self, starters: Sequence[Envelope]) -> None:
        """Store the workflows' jobs in the destination, where they wait, and delete their rows."""
        # After a lost reply, a failover connection has rows of a workflow that is running already.
        started = {each.id for each in self._destination.read_results([s.id for s in starters])}
        for ids in pages([_Workflow.of(each).jobs for each in starters], BATCH_JOBS):
            rows = self._find(ids, small=True)
            needed = [row for row in rows if starting.starter_id(row.id) not in started]
            for jobs in self._read(needed):
                self._store(jobs)
            self._delete([row.id for row in rows])

    def start(self, starter: Envelope) -> None:
        """Start a workflow that has been carried. If its starter still awaits a commit, only the
        markers are left, and the workflow's first job goes on waiting for that commit."""
        workflow, store = _Workflow.of(starter), self._destination
        marker, queue = once.marker(starter.id, _START_REMEMBERED), workflow.start.queue
        for other in workflow.queues:
            if other != main_queue(queue):
                store.settle(Settlement(other, results=[marker]))
        signals = [] if starter.wait else [workflow.start]
        if store.settle(Settlement(queue, signals=signals, results=[marker])).absent:
            # Its first job has ended or has been moved, which a worker can tell apart.
            store.settle(Settlement(queue, jobs=[starter], results=[marker]))

    def remove_guards(self, starters: Sequence[Envelope]) -> None:
        """Remove the guards that producers left in the destination when it failed mid-write."""
        for workflow in map(_Workflow.of, starters):
            starting.remove_guard(self._destination, workflow.start.queue, workflow.jobs)

    def erase(self, spans: Iterable[Span]) -> None:
        """Delete the rows of workflows that will never be delivered."""
        _erase(self._outbox, self._queue, spans)

    def _find(self, ids: Sequence[str], *, small: bool = False) -> list[StoredJob]:
        found = self._outbox.find(ids, small=small)
        return sorted((row for row in found if row.queue == self._queue), key=lambda row: row.id)

    def _read(self, rows: Sequence[StoredJob]) -> Iterator[list[Envelope]]:
        """The jobs inside the rows, a few at a time if their payloads have yet to be read."""
        try:
            yield [unwrap(row) for row in rows if row.payload]
            large = [row.id for row in rows if not row.payload]
            for first in range(0, len(large), _LARGE_AT_ONCE):
                yield list(map(unwrap, self._find(large[first : first + _LARGE_AT_ONCE])))
        except msgspec.DecodeError as error:
            raise WriteRefused(f"An outbox row of its workflow is corrupt: {error}") from error

    def _store(self, jobs: Sequence[Envelope]) -> None:
        groups: dict[tuple[str, str], list[Envelope]] = {}
        for job in jobs:
            groups.setdefault((starting.starter_id(job.id), main_queue(job.queue)), []).append(job)
        for (starter_id, queue), own in groups.items():
            # A marker of 0 seconds stores nothing, and only makes the write depend on there being
            # none.
            unless_started = [once.marker(starter_id, 0)]
            for some in batches(own):
                self._destination.settle(Settlement(queue, jobs=some, results=unless_started))

    def _delete(self, ids: Sequence[str]) -> None:
        left = set(ids)
        for state in ("waiting", "delayed", "ready"):
            if left:
                left -= self._outbox.remove(self._queue, state, list(left))
        if left and self._find(list(left), small=True):
            raise QueueError("Another process holds outbox rows of a workflow, which has to wait.")


def push_rows(outbox: Backend, jobs: Sequence[Envelope], destination: str) -> None:
    """Store jobs as outbox rows outside a transaction, each workflow whole or not at all."""
    for unit, is_workflow in starting.units(jobs):
        rows = wrap_all(unit, destination)
        if is_workflow and len(list(batches(rows))) > 1:
            _push_large_workflow(outbox, rows)
            continue
        for some in batches(rows):
            outbox.push(some)


def _push_large_workflow(outbox: Backend, rows: Sequence[Envelope]) -> None:
    """Store a workflow's rows in several writes.

    A guard goes first, and the starter replaces it at the end. If this process dies in between, the
    guard makes a relay erase the rows.
    """
    *others, starter = rows
    guard = _guard(starter.queue, Span(others[0].id, len(others)))
    for some in ([guard], *batches(others)):
        outbox.push(some)
    if outbox.settle(Settlement(guard.queue, removed=[guard.id], jobs=[starter])):
        raise OutcomeUnknown("Storing a workflow took over an hour, so it may have been erased.")


def remove_rows(outbox: Backend, jobs: Sequence[Envelope], destination: str) -> bool:
    """Delete the rows of jobs that await a commit, and say whether all of them were still there."""
    queue, complete = OUTBOX + destination, True
    for unit, is_workflow in starting.units(jobs):
        if is_workflow:
            complete &= _remove_workflow(outbox, queue, unit)
            continue
        for some in chunks([job.id for job in unit]):
            if overdue := set(some) - outbox.remove(queue, "waiting", some):
                complete &= overdue == outbox.remove(queue, "ready", list(overdue))
    return complete


def _remove_workflow(outbox: Backend, queue: str, workflow: Sequence[Envelope]) -> bool:
    """Delete a workflow's rows, and return whether its starter was still there.

    A guard replaces the starter first, so that no relay can deliver a part of the workflow.
    """
    span, starter = Span(workflow[0].id, len(workflow) - 1), workflow[-1]
    guard = _guard(queue, span)
    is_removed = not outbox.settle(Settlement(queue, removed=[starter.id], jobs=[guard]))
    if is_removed or not outbox.find([starter.id], small=True):
        _erase(outbox, queue, [span])
        outbox.remove(queue, "waiting", [guard.id])
    return is_removed


def _guard(queue: str, span: Span) -> Envelope:
    guard = starting.guard_of(queue, span)
    (row,) = wrap_all([replace(guard, wait=None)], queue.removeprefix(OUTBOX))
    return replace(row, wait=guard.wait)


def _erase(outbox: Backend, queue: str, spans: Iterable[Span]) -> None:
    for ids in pages(spans, BATCH_JOBS):
        outbox.remove(queue, "waiting", ids)
