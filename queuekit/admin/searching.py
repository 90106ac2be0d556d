"""Pages through, searches and groups jobs, at a cost that does not grow with the store."""

import heapq
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, islice

import msgspec
from msgspec import Struct

from queuekit.admin.browsing import Run, backward, forward, runs, total
from queuekit.admin.details import JobDetails, details
from queuekit.contracts import BATCH_JOBS, Inspection, State, StoredJob

SEARCH_SECONDS = 0.15
_ALWAYS_SEARCHED = 1000
"""However slow the store, so that a small one is searched whole."""
_ALWAYS_SEARCHED_BYTES = 4 << 20

Cursor = dict[str, int]
"""For each queue, how many of its jobs come before a place in the list."""

_VARYING = re.compile(r"""(?<!\w)(?:'[^']*\d[^']*'|"[^"]*\d[^"]*")|[\w.+-]+@[\w.-]+|\S*\d\S*""")


class Filter(Struct, frozen=True):
    state: State
    queue: str | None = None
    text: str = ""
    """Words that must all be in the name, the error or the visible arguments; or an id."""
    cause: str = ""
    """The `cause_of` a failure."""

    @property
    def narrows(self) -> bool:
        """Whether jobs must be read to apply it."""
        return bool(self.text or self.cause)

    def matches(self, job: StoredJob) -> bool:
        if self.cause and cause_of(job) != self.cause:
            return False
        words = _words(self.text)
        if not words or words == (job.id.casefold(),):
            return True
        error = job.attempts.error if job.attempts else ""
        stored = f"{job.name} {error} {job.payload.decode(errors='replace')}".casefold()
        # Hiding secrets is slow, so the stored text rules most jobs out, unless it has escapes.
        if "\\" not in stored and not all(word in stored for word in words):
            return False
        shown = details(job)
        arguments = shown.corrupt_payload or msgspec.json.encode(shown.arguments).decode()
        visible = f"{shown.name} {shown.error} {arguments}".casefold()
        return all(word in visible for word in words)


class Listing(Struct):
    jobs: list[JobDetails]
    start: Cursor
    end: Cursor
    """It has looked at the jobs between the two."""
    total: int
    """In the filter's state and queue."""

    @property
    def before(self) -> int:
        return sum(self.start.values())

    @property
    def reached(self) -> int:
        return sum(self.end.values())


class Cause(Struct):
    """Failures of one job whose errors differ only in numbers, ids and addresses."""

    key: str
    latest: JobDetails
    count: int
    queues: set[str]
    first_at: float


class Causes(Struct):
    groups: list[Cause]
    """The largest first."""
    looked_at: int
    total: int


def listing(
    store: Inspection, wanted: Filter, cursor: Cursor, size: int, spent: float = 0
) -> Listing:
    """Up to `size` matches after the cursor, or as many as there is time to find."""
    found = runs(store, wanted.queue, [wanted.state])
    start = _within(found, cursor)
    end, jobs = dict(start), []
    step = _step(found) if wanted.narrows else size
    walk = _walk(found, store, start, step)
    for job in _in_time(walk, spent) if wanted.narrows else walk:
        end[job.queue] += 1
        if wanted.matches(job):
            jobs.append(details(job))
            if len(jobs) == size:
                break
    return Listing(jobs, start, end, total(found))


def listing_before(store: Inspection, wanted: Filter, cursor: Cursor | None, size: int) -> Listing:
    """The page that ends at the cursor, or the last one. Only the state and queue apply."""
    found = runs(store, wanted.queue, [wanted.state])
    end = {run.queue: run.size for run in found} if cursor is None else _within(found, cursor)
    start, jobs = dict(end), []
    for job in islice(_walk(found, store, end, size, back=True), size):
        start[job.queue] -= 1
        jobs.append(details(job))
    return Listing(jobs[::-1], start, end, total(found))


def causes(store: Inspection, queue: str | None = None, spent: float = 0) -> Causes:
    """Of as many of the newest failures as there is time to read."""
    found = runs(store, queue, ["failed"])
    groups: dict[str, Cause] = {}
    for job in _in_time(_walk(found, store, {}, _step(found)), spent):
        if (key := cause_of(job)) not in groups:
            groups[key] = Cause(key, details(job), 0, set(), job.at)
        group = groups[key]
        group.count += 1
        group.queues.add(job.queue)
        group.first_at = job.at
    ranked = sorted(groups.values(), key=lambda group: -group.count)
    return Causes(ranked, sum(group.count for group in ranked), total(found))


def cause_of(job: StoredJob) -> str:
    kind, _, message = (job.attempts.error if job.attempts else "").partition(": ")
    if " " in kind:  # no exception's name
        kind, message = "", kind + message
    pattern = f"{job.name} {kind} {_VARYING.sub('#', message)}"
    return blake2b(pattern.encode(), digest_size=6).hexdigest()


def _within(found: list[Run], cursor: Cursor) -> Cursor:
    """The queues may have shrunk since the cursor was made."""
    return {run.queue: min(cursor.get(run.queue, 0), run.size) for run in found}


def _walk(
    found: list[Run], store: Inspection, cursor: Cursor, step: int, *, back: bool = False
) -> Iterator[StoredJob]:
    """Failed jobs by time, the newest first; delayed ones by time; the others by queue."""
    if not found:
        return iter(())
    state, parts = found[0].state, []
    falling = (state == "failed") != back
    for run in found:
        passed = cursor.get(run.queue, 0)
        offset = run.size - passed if state == "failed" else passed
        if falling:
            parts.append(backward(store, run._replace(size=offset), step))
        else:
            parts.append(forward(store, run, offset, run.size, step))
    if state in ("failed", "delayed"):
        return heapq.merge(*parts, key=lambda job: (job.at, job.id), reverse=falling)
    return chain.from_iterable(parts[::-1] if back else parts)


def _step(found: list[Run]) -> int:
    """Jobs to read at once from each queue. A merge reads from all of them before it gives one."""
    return max(BATCH_JOBS // len(found), 50) if len(found) > 2 else BATCH_JOBS


def _in_time(jobs: Iterator[StoredJob], spent: float) -> Iterator[StoredJob]:
    """`spent` is how long the caller has kept its user waiting already."""
    deadline, size = time.monotonic() + SEARCH_SECONDS - spent, 0
    for count, job in enumerate(jobs, 1):
        yield job
        size += len(job.payload)
        if (
            count >= _ALWAYS_SEARCHED or size > _ALWAYS_SEARCHED_BYTES
        ) and time.monotonic() > deadline:
            return


@lru_cache(maxsize=64)
def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip("\"'`") or word for word in text.casefold().split())
