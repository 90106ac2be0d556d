"""Moves a store's waiting, delayed and failed jobs to another store."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial

from queuekit.contracts import (
    BATCH_JOBS,
    Backend,
    Counts,
    Envelope,
    State,
    StoredJob,
    grouping,
    uniqueness,
)
from queuekit.dispatch.transfer import transfer
from queuekit.errors import QueueError, WriteRefused

_STATES: tuple[State, ...] = ("delayed", "ready", "failed")
"""In this order, because a delayed job may become ready meanwhile."""
_KIND = "move"
_HOLD = 30.0
"""Seconds for which a move that was killed leaves its queue paused."""


def move(
    source: Backend,
    destination: Backend,
    queue: str | None,
    progress: Callable[[int, int], object],
) -> int:
    """Jobs that arrive meanwhile may stay behind, so that it ends however fast they come.

    So do the jobs that the destination refuses, which are reported once all others have moved.
    """
    _refuse_same_store(source, destination)
    sizes = {
        name: sum(getattr(counts, state) for state in _STATES)
        for name, counts in sorted(source.counts().items())
        if name == queue or (queue is None and name[0] != "@")
    }
    moved, total = 0, sum(sizes.values())
    refused: dict[str, WriteRefused] = {}
    for name, size in sizes.items():
        with _paused(source, destination, name) as keep_paused:
            most = 2 * size + BATCH_JOBS
            for count in _batches(source, destination, name, most, keep_paused, refused):
                moved += count
                progress(moved, max(moved, total))
    if refused:
        id, error = next(iter(refused.items()))
        raise WriteRefused(
            f"Moved {moved:,} of the jobs, and left {len(refused):,} in {source.address}, such as "
            f"{id}. {error}"
        )
    return moved


def _batches(
    source: Backend,
    destination: Backend,
    queue: str,
    most: int,
    keep_paused: Callable[[], None],
    refused: dict[str, WriteRefused],
) -> Iterator[int]:
    front = cache(partial(_front, [source, destination], queue, keep_paused))
    for state in _STATES:
        left, offset = most, 0
        while left > 0 and (page := source.browse(queue, state, offset, BATCH_JOBS)):
            if not (jobs := [job for job in page if job.id not in refused]):
                offset += len(page)
                continue
            envelopes = [_envelope(job, front() if _leads_group(job) else job.at) for job in jobs]
            refused |= transfer(envelopes, destination, keep_twins=True)
            carried = {job.id for job in jobs if job.id not in refused}
            _delete(source, queue, state, carried)
            keep_paused()
            left -= len(jobs)
            yield len(carried)


def _leads_group(job: StoredJob) -> bool:
    """Whether an ordered group waits for its next run.

    Its `at` is when that run is due, and no longer its place. A push cannot give both, so it gives
    up the rest of its delay and keeps its place.
    """
    return job.attempts is not None and job.state != "failed" and grouping.is_ordered(job.group)


def _front(stores: list[Backend], queue: str, keep_paused: Callable[[], None]) -> float:
    """A time before that of every ready job. `browse` lists each group apart, so all are read."""
    earliest = time.time()
    for store in stores:
        seen, ready = 0, store.counts().get(queue, Counts()).ready
        while seen < ready and (jobs := store.browse(queue, "ready", seen, BATCH_JOBS)):
            earliest = min(earliest, *(job.at for job in jobs))
            seen += len(jobs)
            keep_paused()
    return earliest - 0.001


def _delete(source: Backend, queue: str, state: State, ids: set[str]) -> None:
    if (missed := ids - source.remove(queue, state, list(ids))) and state == "delayed":
        source.remove(queue, "ready", list(missed))


def _envelope(job: StoredJob, at: float) -> Envelope:
    content = job.id, job.queue, job.name, job.payload, job.headers, job.priority
    # As debounced, it would overwrite the arguments of a twin, which are probably newer.
    key = uniqueness.STARTED + job.key[1:] if job.key.startswith(uniqueness.DEBOUNCED) else job.key
    failed = job.state == "failed"
    return Envelope(*content, at=at, attempts=job.attempts, failed=failed, key=key, group=job.group)


@contextmanager
def _paused(source: Backend, destination: Backend, queue: str) -> Iterator[Callable[[], None]]:
    """Or the source's workers could run a job that is on its way. An operator's pause moves too."""
    if queue in source.survey().paused and queue not in source.read_records(_KIND):
        destination.pause(queue, None)
        yield lambda: None
        return

    def renew() -> None:
        source.write_record(_KIND, queue, b"", 2 * _HOLD)
        source.pause(queue, _HOLD)

    renew()
    try:
        yield renew
    finally:
        with suppress(QueueError):
            source.pause(queue, 0)
            source.write_record(_KIND, queue, b"", 0)


def _refuse_same_store(source: Backend, destination: Backend) -> None:
    """Two addresses can lead to one store, where each push would do nothing before its delete."""
    mark = f"@{secrets.token_hex(8)}"
    source.write_record(_KIND, mark, b"", _HOLD)
    same = mark in destination.read_records(_KIND)
    source.write_record(_KIND, mark, b"", 0)
    if same:
        raise QueueError(f"Both connections lead to {source.address}. Name two different stores.")
