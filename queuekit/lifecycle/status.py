"""Where a job is, by its id."""

import time
from typing import Literal

from msgspec import Struct

from queuekit.contracts import Backend, Reserved, State, StoredJob
from queuekit.contracts.queues import is_internal
from queuekit.contracts.retry import read_notes
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import BATCH
from queuekit.history.reading import FinishedJob, HistoryReader
from queuekit.lifecycle import results
from queuekit.lifecycle.durable.waiting import awaited_by
from queuekit.lifecycle.results import Kept

Status = State | Literal["succeeded", "cancelled", "expired", "unknown"]


class Sighting(Struct):
    """What the store has under one id: the job, its kept result, or its record in the history."""

    job: StoredJob | None
    result: Kept | None
    record: FinishedJob | None = None
    """The history is searched for this only if there is neither a job nor a result."""

    @property
    def status(self) -> Status:
        if self.job:
            return status_of(self.job)
        ended = self.result or self.record
        return ended.state if ended else "unknown"


def status_of(job: StoredJob) -> Status:
    """A job that can never start counts as finished, although it may not be deleted yet."""
    if job.state in ("running", "failed"):
        return job.state
    if job.cancelled:
        return "cancelled"
    if awaited_by(job):
        return "waiting"
    expires_at = read_headers(job.headers).expires_at
    return "expired" if has_expired(job, expires_at, time.time()) else job.state


def has_expired(job: Reserved | StoredJob, expires_at: float | None, now: float) -> bool:
    """Whether the time by which the job had to start has passed.

    A job that has started once never expires. Being deferred by a worker that lacks its code does
    not count as a start.
    """
    if expires_at is None or now < expires_at:
        return False
    return not job.attempts or bool(not job.attempts.count and read_notes(job.attempts).deferrals)


def look_up(store: Backend, id: str) -> Sighting:
    """Read a job and its result.

    The job is read first. The write that deletes it stores its result, so one of them is seen.
    """
    jobs = [job for job in store.find([id]) if not is_internal(job.queue)]
    kept = results.read(store, id)
    return Sighting(jobs[0] if jobs else None, kept if kept and kept.name != BATCH else None)


def or_finished(store: Backend, id: str, seen: Sighting) -> Sighting:
    """Return `seen` if it has found anything, and otherwise look for the job in the history."""
    if seen.status != "unknown":
        return seen
    history = HistoryReader(store)
    record = history.find(id)
    if not record:
        history.log_damage()
    return Sighting(None, None, record if record and record.name != BATCH else None)
