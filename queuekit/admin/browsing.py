"""Reads any number of jobs, a batch at a time. Jobs that move meanwhile may be missed or repeat."""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from queuekit.admin.counting import counts_of
from queuekit.contracts import BATCH_JOBS, Inspection, State, StoredJob
from queuekit.contracts.batching import chunks

STATES: tuple[State, ...] = ("running", "ready", "delayed", "failed")


class Run(NamedTuple):
    """The first `size` jobs of one queue in one state."""

    queue: str
    state: State
    size: int


class Page(NamedTuple):
    jobs: Iterator[StoredJob]
    total: int
    """Of all pages."""


def holds_jobs(store: Inspection, queue: str, states: Sequence[State] = STATES) -> bool:
    return any(store.browse(queue, state, 0, 1) for state in states)


def runs(store: Inspection, queue: str | None, states: Sequence[State]) -> list[Run]:
    if queue and not holds_jobs(store, queue, states):  # which spares a count
        return []
    counts = counts_of(store, queue)
    found = (Run(name, state, getattr(counts[name], state)) for state in states for name in counts)
    return [run for run in found if run.size]


def total(runs: Iterable[Run]) -> int:
    return sum(run.size for run in runs)


def page(
    store: Inspection,
    queue: str | None = None,
    states: Sequence[State] = STATES,
    offset: int = 0,
    limit: int | None = None,
) -> Page:
    """By state, then by queue, then in the store's order."""
    found, parts = runs(store, queue, states), []
    start, end = offset, total(found) if limit is None else offset + limit
    for run in found:
        parts.append(forward(store, run, max(start, 0), min(end, run.size)))
        start, end = start - run.size, end - run.size
    return Page(chain.from_iterable(parts), total(found))


def latest_failures(
    store: Inspection, queue: str | None = None, offset: int = 0, limit: int | None = None
) -> Page:
    """The newest first, across queues."""
    found = runs(store, queue, ["failed"])
    end = total(found) if limit is None else min(offset + limit, total(found))
    parts = [backward(store, run, min(end, BATCH_JOBS)) for run in found]
    merged = heapq.merge(*parts, key=lambda job: (job.at, job.id), reverse=True)
    return Page(islice(merged, min(offset, end), end), total(found))


def is_id(text: str) -> bool:
    return bool(re.fullmatch("[A-Za-z0-9]{1,64}", text))


def is_generated_id(text: str) -> bool:
    """Whether it is shaped like the ids that a dispatch makes, in either case."""
    return bool(re.fullmatch("[0-9A-Fa-f]{32}", text))


def as_stored(id: str) -> str:
    return id.lower() if is_generated_id(id) else id


def find(store: Inspection, ids: Sequence[str]) -> Iterator[StoredJob]:
    """Those that are stored. Text that cannot be an id finds nothing."""
    possible = [id for id in dict.fromkeys(ids) if is_id(id)]
    for some in chunks(possible):
        yield from store.find(some)


def forward(
    store: Inspection, run: Run, start: int, end: int, most: int = BATCH_JOBS
) -> Iterator[StoredJob]:
    while start < end:
        jobs = store.browse(run.queue, run.state, start, min(end - start, most))
        if not jobs:
            return
        yield from jobs
        start += len(jobs)


def backward(store: Inspection, run: Run, most: int) -> Iterator[StoredJob]:
    end, step = run.size, most
    while end:
        step = min(step, end)
        jobs = store.browse(run.queue, run.state, end - step, step)
        if 0 < len(jobs) < step:  # large payloads cut it short, before the jobs that come first
            step = len(jobs)
            continue
        yield from reversed(jobs)
        end, step = end - step, min(2 * step, most)
