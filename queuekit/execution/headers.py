"""Checks a job's headers before it runs."""

from contextlib import suppress

import msgspec

from queuekit.contracts import Reserved
from queuekit.contracts.spec import Headers, check_headers
from queuekit.ids import time_of
from queuekit.jobs.arguments import Corrupt, Mismatch
from queuekit.jobs.handler import Handler
from queuekit.lifecycle import status

OTHER_RELEASE = "Another release of queuekit has dispatched this job"
"""A migration recognises by this text the jobs that were put off or failed for their format."""


def need_attention(job: Reserved, handler: Handler) -> bool:
    """Whether the job has a soft timeout, an expiry or unreadable headers.

    Any of these rules out the executor's fast path.
    """
    if not handler.has_time_limits:
        with suppress(msgspec.DecodeError):
            headers = check_headers(job.headers)
            return bool(headers.soft_timeout or headers.expires_at)
    return True


def has_expired(job: Reserved, handler: Handler, now: float) -> bool:
    """Whether the time by which the job had to start has passed.

    This raises if the headers cannot be read, because a job must not run without its options.
    """
    expires_at, seconds = _checked(job).expires_at, handler.spec.target.expires
    if expires_at is None and seconds is not None and (dispatched_at := time_of(job.id)):
        # It was dispatched by name, so its producer did not know the job's `expires`.
        expires_at = dispatched_at + seconds
    return status.has_expired(job, expires_at, now)


def _checked(job: Reserved) -> Headers:
    try:
        return check_headers(job.headers or "{}")
    except msgspec.DecodeError as error:
        if "unknown field" not in str(error):
            raise Corrupt(f"Corrupt headers: {error}") from None
        raise Mismatch(
            f"{OTHER_RELEASE} ({error}). If that is an older one, run `queuekit migrate`. "
            "Otherwise upgrade this worker."
        ) from None
