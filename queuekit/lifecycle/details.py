"""What a framework's job keeps beside its result, so that the framework can report on it in full.

Such a job, like a Django task, is known by `Headers.extra`. The history cannot serve, because it
may be off, and it leaves most arguments out.
"""

import time
from collections.abc import Iterable

from msgspec import Struct

from queuekit.contracts import BATCH_BYTES, Attempts, Reserved, StoredJob
from queuekit.contracts.retry import Attempt, Raised, past_attempts, read_notes
from queuekit.contracts.spec import Headers, JobSpec, read_headers


class Details(Struct, array_like=True, gc=False):
    """A job's arguments and attempts. The payload's secrets are not hidden, so never show it."""

    payload: bytes
    extra: str
    attempts: tuple[Attempt, ...] = ()
    """The latest ones, oldest first, with the one that returned."""
    raised: tuple[Raised, ...] = ()
    ended_at: float | None = None


def are_kept(headers: Headers, spec: JobSpec | None) -> bool:
    """Whether to keep details for this job.

    The definition is checked too, because a job that was dispatched by name has no `extra`.
    """
    return bool(headers.extra or (spec and read_headers(spec.target.headers).extra))


def so_far(job: Reserved | StoredJob, attempts: Attempts | None) -> Details:
    extra = read_headers(job.headers).extra
    return Details(job.payload, extra, past_attempts(attempts), read_notes(attempts).raised)


def next_number(details: Details) -> int:
    return details.attempts[-1].number + 1 if details.attempts else 1


def at_the_end(
    job: Reserved | StoredJob,
    attempts: Attempts | None,
    returned: tuple[float, float, str] | None = None,
) -> Details:
    """Return the details of a job that is ending now.

    If its last run returned, `returned` has that run's start, its duration and its worker.
    """
    details = so_far(job, attempts)
    details.ended_at = time.time()
    if returned:
        details.attempts += (Attempt(next_number(details), "returned", "", *returned),)
    return details


def most_bytes(jobs: Iterable[Reserved | StoredJob]) -> int:
    """Estimate the size of these jobs' details. A payload that was not read counts as large."""
    return sum(
        (len(job.payload) or BATCH_BYTES) + (len(job.attempts.notes) if job.attempts else 0)
        for job in jobs
    )
