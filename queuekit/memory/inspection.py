"""Counts, lists and searches the jobs of one queue."""

from collections.abc import Iterable
from typing import Any

from queuekit.contracts import Counts, Filter, Page, State, StoredJob
from queuekit.memory.job import Job
from queuekit.memory.paging import fitting, page


def count(jobs: Iterable[Job], now: float) -> Counts:
    counts = Counts()
    for job in jobs:
        state = job.state(now)
        setattr(counts, state, getattr(counts, state) + 1)
        if state == "ready":
            counts.oldest_ready_seconds = max(counts.oldest_ready_seconds or 0, now - job.ready_at)
    return counts


def browse(
    jobs: Iterable[Job], state: State, offset: int, limit: int, now: float
) -> list[StoredJob]:
    found = [job for job in jobs if job.state(now) == state]
    found.sort(key=Job.reserve_order if state == "ready" else lambda job: (0, job.at(now), job.id))
    return [job.stored(now) for job in fitting(found[offset : offset + limit], _size)]


def scan(
    jobs: Iterable[Job], state: State, only: Filter, limit: int, cursor: str, now: float
) -> Page[StoredJob]:
    def key(job: Job) -> list[Any]:
        # A renewal changes the time of a running job, which could take it past the cursor.
        return [job.id] if state == "running" else [job.at(now), job.id]

    matching = (job for job in jobs if job.state(now) == state and _matches(job, only))
    found = page(matching, cursor, key=key, size=_size, limit=limit)
    return Page([job.stored(now) for job in found.items], found.cursor)


def _matches(job: Job, only: Filter) -> bool:
    return only.name in job.name and all(part in job.payload for part in only.payload)


def _size(job: Job) -> int:
    return len(job.payload)
