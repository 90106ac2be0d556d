"""Retries, forgets or cancels every job that a filter matches, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Literal

from queuekit.admin import changing
from queuekit.admin.browsing import Run, backward, runs, total
from queuekit.admin.searching import Filter
from queuekit.contracts import BATCH_JOBS, Backend, StoredJob
from queuekit.lifecycle import cancelling, retrying
from queuekit.lifecycle.settler import Settler

Change = Literal["retry", "forget", "cancel"]

_Steps = Iterator[tuple[int, int]]
"""For each batch, how many jobs were looked at and how many changed."""


def change_matching(
    store: Backend, change: Change, wanted: Filter, progress: Callable[[int, int, int], object]
) -> int:
    """`progress` is told how many have been changed, and looked at, and of how many."""
    found = runs(store, wanted.queue, [wanted.state])
    changed = looked_at = 0
    for run in found:
        # Workers take from the front of these, where an offset would then skip jobs.
        walk = _from_end if run.state in changing.WAITING and wanted.narrows else _from_front
        for seen, done in walk(store, run, change, wanted):
            looked_at, changed = looked_at + seen, changed + done
            progress(changed, looked_at, total(found))
    return changed


def _from_end(store: Backend, run: Run, change: Change, wanted: Filter) -> _Steps:
    jobs = backward(store, run, BATCH_JOBS)
    while True:
        seen, matches = 0, []
        for job in islice(jobs, BATCH_JOBS):
            seen += 1
            if wanted.matches(job):
                matches.append(job)
        if not seen:
            return
        yield seen, _apply(store, change, matches)


def _from_front(store: Backend, run: Run, change: Change, wanted: Filter) -> _Steps:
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
        change_failed = changing.retry if change == "retry" else changing.forget
        return len(
            change_failed(store, [job.id for job in jobs if not retrying.is_uncommitted(job)])
        )
    return len(cancelling.cancel(Settler(store), jobs, [jobs[0].state]))
