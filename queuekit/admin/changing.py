"""Cancels, retries and removes jobs, a batch at a time. Each can be stopped and run again."""

import math
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from queuekit.admin.browsing import JobRange, find, ranges, total
from queuekit.contracts import BATCH_JOBS, Backend, Inspection, State, StoredJob
from queuekit.contracts.batching import chunks
from queuekit.dispatch.handle import Handle
from queuekit.lifecycle import cancelling, retrying
from queuekit.lifecycle.settler import Settler
from queuekit.workflows.handles import find_batch

WAITING: tuple[State, ...] = ("delayed", "ready")

Progress = Callable[[int, int], object]
"""Is told how many jobs have been changed, and of how many, after each batch."""

_Change = Callable[[Sequence[StoredJob]], set[str]]
"""Of jobs in one queue and state."""


def _unobserved(done: int, total: int) -> None:
    pass


def cancel(connection: str, id: str, *, terminate: bool = False) -> Literal["job", "batch"] | None:
    """Which of the two it was, or None if nothing by that id is unfinished."""
    batch = find_batch(id, connection=connection)
    if batch.status() != "unknown":
        return "batch" if batch.cancel(terminate=terminate) else None
    return "job" if Handle(id, "", connection).cancel(terminate=terminate) else None


def retry(
    store: Backend,
    ids: Sequence[str],
    progress: Progress = _unobserved,
    *,
    from_start: bool = False,
) -> set[str]:
    """Make those that are failed ready, with fresh attempts, and return their ids."""
    change = partial(retrying.retry, store, from_start=from_start)
    revived = _change_failed(store, ids, change, progress)
    return revived | _change_uncommitted(store, ids, revived, change)


def forget(store: Backend, ids: Sequence[str], progress: Progress = _unobserved) -> set[str]:
    """Delete those that are failed, and return their ids."""
    change = partial(cancelling.forget, Settler(store))
    forgotten = _change_failed(store, ids, change, progress)
    return forgotten | _change_uncommitted(store, ids, forgotten, change)


def retry_all(
    store: Backend,
    queue: str | None = None,
    progress: Progress = _unobserved,
    *,
    from_start: bool = False,
) -> int:
    """It leaves the jobs whose transaction may not have committed."""
    change = partial(retrying.retry, store, from_start=from_start)
    return _sweep(store, ranges(store, queue, ["failed"]), change, progress)


def waiting(store: Inspection, queue: str) -> list[JobRange]:
    """What `clear` removes."""
    return ranges(store, queue, WAITING)


def clear(store: Backend, queue: str, progress: Progress = _unobserved) -> int:
    """Remove ready and delayed jobs: at most as many as there are now."""
    sizes = {each.state: each.size for each in waiting(store, queue)}
    most = sum(sizes.values())
    delayed = JobRange(queue, "delayed", sizes.get("delayed", 0))
    first = _sweep(store, [delayed], partial(withdraw, store), lambda done, _: progress(done, most))
    ready = JobRange(queue, "ready", most - first)  # with those that have come due meanwhile
    return first + _sweep(
        store, [ready], partial(withdraw, store), lambda done, _: progress(first + done, most)
    )


def cutoff(hours: float) -> float:
    """The time so long ago. With 0 it is past every job, whatever the store's clock says."""
    return time.time() - hours * 3600 if hours else math.inf


def failed_before(store: Inspection, moment: float, queue: str | None = None) -> list[JobRange]:
    """What `prune` removes."""

    def failed_at(queue: str, offset: int) -> float:
        return next((job.at for job in store.browse(queue, "failed", offset, 1)), math.inf)

    return [
        each._replace(
            size=bisect_left(range(each.size), moment, key=partial(failed_at, each.queue))
        )
        for each in ranges(store, queue, ["failed"])
    ]


def prune(store: Backend, old: Sequence[JobRange], moment: float, progress: Progress) -> int:
    """Delete the jobs that `failed_before` has found for the same moment."""
    return _sweep(store, old, partial(cancelling.forget, Settler(store)), progress, moment)


def withdraw(store: Backend, jobs: Sequence[StoredJob]) -> set[str]:
    """Cancel those of the jobs that are still ready or delayed, and return their ids."""
    return {job.id for job in cancelling.cancel(Settler(store), jobs, WAITING)}


def _sweep(
    store: Inspection,
    targets: Sequence[JobRange],
    change: _Change,
    progress: Progress,
    before: float = math.inf,
) -> int:
    """The sizes bound the work, so it ends even if jobs arrive, or fail again, as fast."""
    done, most = 0, total(targets)
    for queue, state, left in targets:
        skipped = 0
        while left > 0:
            page = store.browse(queue, state, skipped, min(left, BATCH_JOBS))
            if not (page := [job for job in page if job.at < before]):
                break
            jobs = [job for job in page if not retrying.is_uncommitted(job)]
            changed = change(jobs)
            # A failed job stays if another job holds its unique key.
            keyed = [job.id for job in jobs if job.key and job.id not in changed]
            staying = sum(job.state == state for job in find(store, keyed))
            done, left = done + len(changed), left - len(page)
            skipped += len(page) - len(jobs) + staying
            progress(done, most)
    return done


def _change_uncommitted(
    store: Backend, ids: Sequence[str], done: set[str], change: _Change
) -> set[str]:
    """Any job of a workflow whose transaction may not have committed stands for its first job."""
    others = list(find(store, [id for id in ids if id not in done]))
    starts = retrying.uncommitted_starts(store, others)
    first_jobs = {job.id: job for job in starts.values()}.values()
    changed = {id for job in first_jobs for id in change([job])}
    return {id for id, first in starts.items() if first.id in changed}


def _change_failed(
    store: Inspection, ids: Sequence[str], change: _Change, progress: Progress
) -> set[str]:
    by_queue = defaultdict(list)
    for job in find(store, ids):
        if job.state == "failed":
            by_queue[job.queue].append(job)
    changed: set[str] = set()
    most = sum(map(len, by_queue.values()))
    for failed in by_queue.values():
        for some in chunks(failed):
            changed |= change(some)
            progress(len(changed), most)
    return changed
