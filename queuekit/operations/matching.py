"""Retries, forgets or cancels every job that a filter matches, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Literal

from queuekit.contracts import BATCH_JOBS, Backend, StoredJob
from queuekit.operations import changing
from queuekit.operations.browsing import Run, backward, runs, total
from queuekit.operations.searching import Filter
from queuekit.tracking.cancelling import cancel_job
from queuekit.tracking.removing import withdraw

Change = Literal["retry", "forget", "cancel"]


def change_matching(
    store: Backend, change: Change, wanted: Filter, progress: Callable[[int, int, int], object]
) -> int:
    """`progress` is told how many have been changed, and looked at, and of how many."""
    found = runs(store, wanted.queue, [wanted.state])
    changed = looked_at = 0
    for run in found:
        for seen, done in _batches(store, run, change, wanted):
            looked_at, changed = looked_at + seen, changed + done
            progress(changed, looked_at, total(found))
    return changed


def _batches(store: Backend, run: Run, change: Change, wanted: Filter) -> Iterator[tuple[int, int]]:
    if run.state in ("ready", "delayed") and wanted.narrows:
        # From the end: workers take from the front, and an offset from there would skip jobs.
        walk = backward(store, run, BATCH_JOBS)
        while True:
            marks = [job if wanted.matches(job) else None for job in islice(walk, BATCH_JOBS)]
            if not marks:
                return
            yield len(marks), _apply(store, change, [job for job in marks if job])
    offset, left = 0, run.size
    while left > 0 and (jobs := store.browse(run.queue, run.state, offset, min(left, BATCH_JOBS))):
        done = _apply(store, change, [job for job in jobs if wanted.matches(job)])
        if run.state == "running":  # they stay until their handlers stop
            offset += len(jobs)
        elif run.state == "failed":
            offset += len(jobs) - done
        left -= len(jobs)
        yield len(jobs), done


def _apply(store: Backend, change: Change, jobs: Sequence[StoredJob]) -> int:
    if not jobs:
        return 0
    if change != "cancel":
        return len(getattr(changing, change)(store, [job.id for job in jobs]))
    waiting = [job for job in jobs if job.state != "running"]
    stopped = sum(cancel_job(store, job.id) for job in jobs if job.state == "running")
    return stopped + len(withdraw(store, waiting))
