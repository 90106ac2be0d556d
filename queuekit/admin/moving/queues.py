"""Reads the jobs of one queue that can move, with their signals, and hands them to the transit."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial

from queuekit.admin.moving.durable import carry_in_parts
from queuekit.admin.moving.transit import IN_TRANSIT, Packed, Transit, named
from queuekit.contracts import (
    BATCH_BYTES,
    BATCH_JOBS,
    Backend,
    Counts,
    Envelope,
    Filter,
    Signal,
    State,
    StoredJob,
    Unchanged,
    grouping,
    uniqueness,
)
from queuekit.contracts.batching import chunks, pages, sized
from queuekit.contracts.queues import is_side_queue
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH
from queuekit.errors import QueueError
from queuekit.lifecycle import debouncing, starting
from queuekit.lifecycle.durable.waiting import awaited_by
from queuekit.lifecycle.follow_ups import FOLLOW_UP
from queuekit.lifecycle.moved import ELSEWHERE, MOVE
from queuekit.liveness.heartbeats import live_workers

STATES: tuple[State, ...] = ("waiting", "delayed", "ready", "failed")
"""In this order, because a job can pass from one of these to a later one meanwhile."""

_PAUSE = 30.0
"""Seconds for which a move that was killed leaves its queue paused."""
_DISPATCH_SECONDS = 60.0
"""A dispatch that has been under way for longer than this has probably lost its producer."""


class QueueMove:
    def __init__(self, transit: Transit, queue: str, *, with_workflows: bool) -> None:
        self._transit = transit
        self._source, self._destination = transit.source, transit.destination
        self._queue = queue
        self._with_workflows = with_workflows
        self._staying: set[str] = set()
        self._has_paused = False

    def steps(self, size: int) -> Iterator[None]:
        """Move the queue, which has about so many jobs, and yield after each page."""
        with self._paused():
            for state in STATES:
                left, offset = 2 * size + BATCH_JOBS, 0
                while left > 0 and (
                    page := self._source.browse(self._queue, state, offset, BATCH_JOBS)
                ):
                    conflicts = self._transit.conflicts
                    self._move_page(page)
                    if conflicts == self._transit.conflicts:  # Otherwise the page is read again.
                        offset += sum(map(self._stays, page))
                    left -= len(page)
                    self._keep_paused()
                    yield

    def _stays(self, job: StoredJob) -> bool:
        return job.id in self._staying or job.id in self._transit.refused

    def _move_page(self, page: Sequence[StoredJob]) -> None:
        self._staying |= _being_dispatched(self._source, page)
        self._staying.update(job.id for job in page if not self._can_move(job))
        jobs = [job for job in page if not self._stays(job)]
        for some in sized(jobs, map(_size, jobs)):
            self._move_with_signals(some)

    def _can_move(self, job: StoredJob) -> bool:
        waits_for_running_job = job.state == "waiting" and job.wait is None
        if waits_for_running_job or job.name == IN_TRANSIT:
            return False
        if job.state != "failed" and grouping.is_ordered(job.group) and self._runs_here(job.group):
            return False
        needs_others = any(each.kind != "sleep" for each in awaited_by(job))
        return self._with_workflows or not (needs_others or _is_in_workflow(job))

    def _runs_here(self, group: str) -> bool:
        """Whether the source may yet run a job of this ordered group, beside one that has moved."""
        return self._has_workers or grouping.group_name(group) in self._running_groups

    @cached_property
    def _has_workers(self) -> bool:
        is_served = any(worker.serves(self._queue) for worker in live_workers(self._source))
        return is_served and self._has_paused  # An operator's pause outlasts the move.

    @cached_property
    def _running_groups(self) -> set[str]:
        running = pages(partial(self._source.scan, self._queue, "running", Filter(), BATCH_JOBS))
        return {grouping.group_name(job.group) for page in running for job in page}

    def _move_with_signals(self, jobs: Sequence[StoredJob]) -> None:
        if (signals := self._signals(jobs)) is not None:
            self._carry(jobs, signals)
        elif len(jobs) > 1:
            self._move_with_signals(jobs[: len(jobs) // 2])
            self._move_with_signals(jobs[len(jobs) // 2 :])
        elif jobs[0].name != BATCH:
            job = jobs[0]
            if not carry_in_parts(self._transit, self._envelope(job, True), _as_seen(job, 0)):
                self._staying.add(job.id)
        else:
            self._staying.add(jobs[0].id)
            if jobs[0].attempts:
                # Its next run adds these signals to its state, after which it can move.
                self._source.signal([Signal(self._queue, jobs[0].id)])

    def _signals(self, jobs: Sequence[StoredJob]) -> list[Signal] | None:
        """None if they are too many for one write."""
        found: dict[tuple[str, str], Signal] = {}
        ids = [job.id for job in jobs]
        for page in pages(partial(self._source.read_signals, self._queue, ids)):
            found |= {(each.id, each.name): each for each in page}
            sizes = [len(each.value) for each in found.values()]
            if len(sizes) > BATCH_JOBS or sum(sizes) - max(sizes, default=0) > BATCH_BYTES:
                return None
        return list(found.values())

    def _carry(self, jobs: Sequence[StoredJob], signals: Sequence[Signal]) -> None:
        counts = Counter(each.id for each in signals)
        linked = {job.id for job in jobs if counts[job.id] or _is_in_workflow(job)}
        for is_linked in (False, True):
            if own := [job for job in jobs if (job.id in linked) == is_linked]:
                envelopes = [self._envelope(job, is_linked) for job in own]
                seen = [_as_seen(job, counts[job.id]) for job in own]
                self._transit.carry(
                    Packed(envelopes, signals if is_linked else (), is_linked), seen
                )

    def _envelope(self, job: StoredJob, is_linked: bool) -> Envelope:
        # A batch that has just been cancelled may have missed the signal that wakes it.
        must_wake = job.name == BATCH and job.cancelled and job.attempts
        return Envelope(
            *(job.id, job.queue, job.name, job.payload, job.headers, job.priority),
            at=self._front if _leads_group(job) else job.at,
            attempts=job.attempts,
            failed=job.state == "failed" and not job.wait,
            key=_key(job, is_linked),
            group=job.group,
            wait=None if must_wake else job.wait,
            cancelled=job.cancelled,
        )

    @cached_property
    def _front(self) -> float:
        """A time before that of every ready job. `browse` lists groups apart, so all are read."""
        earliest = time.time()
        for store in (self._source, self._destination):
            seen, ready = 0, store.counts().get(self._queue, Counts()).ready
            while seen < ready and (jobs := store.browse(self._queue, "ready", seen, BATCH_JOBS)):
                earliest = min(earliest, *(job.at for job in jobs))
                seen += len(jobs)
                self._keep_paused()
        return earliest - 0.001

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Keep the source's workers from starting more jobs. An operator's pause moves too."""
        source, queue = self._source, self._queue
        if queue in source.survey().paused and not source.read_records(MOVE, [queue]):
            self._destination.pause(queue, None)
            yield
            return
        self._has_paused = True
        self._keep_paused()
        try:
            yield
        finally:
            with suppress(QueueError):
                source.pause(queue, 0)
                source.write_record(MOVE, queue, b"", 0)

    def _keep_paused(self) -> None:
        """The record tells a later move that this pause is not an operator's."""
        if self._has_paused:
            self._source.write_record(MOVE, self._queue, b"", 2 * _PAUSE)
            self._source.pause(self._queue, _PAUSE)


def wake_follow_ups(store: Backend) -> None:
    """Have those that have missed their jobs try again now, even if they have given up."""
    states: tuple[State, ...] = "delayed", "failed"
    for queue, counts in store.counts().items():
        for state in (each for each in states if is_side_queue(queue) and getattr(counts, each)):
            jobs = named(store, queue, state, FOLLOW_UP)
            ids = [job.id for job in jobs if job.attempts and job.attempts.error == ELSEWHERE]
            for some in chunks(ids):
                if state == "delayed":
                    store.end_delay(queue, some)
                else:
                    store.revive(queue, dict.fromkeys(some))


def _as_seen(job: StoredJob, signals: int) -> Unchanged:
    stamp = uniqueness.dispatched_at(job.key)
    return Unchanged(job.id, job.state, job.at, job.cancelled, signals, stamp)


def _key(job: StoredJob, is_linked: bool) -> str:
    """The key with which a job arrives."""
    key = job.key
    if key and is_linked:  # The write that stores it would not report that it is a duplicate.
        return uniqueness.in_mode(key, uniqueness.FREED)
    if uniqueness.stamp_of(key):  # Even if it has started, it must yield to a later dispatch.
        return debouncing.as_late(uniqueness.in_mode(key, uniqueness.DEBOUNCED))
    if debouncing.is_debounced(key):  # Without a stamp, it could replace a later dispatch.
        return uniqueness.in_mode(key, uniqueness.STARTED)
    return key


def _is_in_workflow(job: StoredJob) -> bool:
    return is_side_queue(job.queue) or read_headers(job.headers).place is not None


def _being_dispatched(store: Backend, page: Sequence[StoredJob]) -> set[str]:
    """The waiting jobs that their producer is about to start or remove, in this store."""
    waiting = [job for job in page if job.state == "waiting"]
    related = {job.id: starting.first_and_guard(job.id) for job in waiting if _is_in_workflow(job)}
    ids = sorted({id for each in related.values() for id in each})
    found = [*waiting, *(job for some in chunks(ids) for job in store.find(some, small=True))]
    fresh = {job.id for job in found if _awaits_producer(job)}
    return {job.id for job in waiting if fresh & {job.id, *related.get(job.id, ())}}


def _awaits_producer(job: StoredJob) -> bool:
    """A workflow's guard does, and so does a job whose transaction is committing."""
    if job.state != "waiting" or not job.wait or not (job.wait.fails or job.name == FOLLOW_UP):
        return False
    return abs(time.time() - job.at) < _DISPATCH_SECONDS


def _leads_group(job: StoredJob) -> bool:
    """Whether an ordered group waits for its next run.

    Its `at` is when that run is due, and no longer its place. A push cannot give both, so it gives
    up the rest of its delay and keeps its place.
    """
    is_retry = job.attempts is not None and job.state in ("ready", "delayed")
    return is_retry and grouping.is_ordered(job.group)


def _size(job: StoredJob) -> int:
    return len(job.payload) + len(job.headers) + (len(job.attempts.notes) if job.attempts else 0)
