"""Tells a framework such as Celery of an end that the job's handler has not seen.

Such a job has a `task_id`, under which its framework keeps the task's state. If it is killed,
cancelled or expires, the write that ends it also dispatches a *notice*. That is a job with the same
payload, so a runner gets it however many workers die meanwhile.
"""

from typing import Literal

import msgspec
from msgspec import Struct

from queuekit.contracts import Attempts, Envelope, Reserved, StoredJob
from queuekit.contracts.spec import Headers, read_headers
from queuekit.ids import new_id

NOTICE = "queuekit.task_ended"
State = Literal["failed", "cancelled", "expired"]


class Notice(Struct):
    id: str
    name: str
    state: State
    error: str
    has_run: bool
    attempts: Attempts | None = None
    """The job's attempts as they were before its last run."""


def as_job(job: Reserved | StoredJob, state: State, attempts: Attempts | None) -> Envelope:
    """Return the notice of this job's end. `attempts` include the run that has ended, if any."""
    has_run = bool(attempts and attempts.count)
    error, secrets = attempts.error if attempts else "", read_headers(job.headers).secrets
    notice = Notice(job.id, job.name, state, error, has_run, job.attempts)
    headers = Headers(secrets=secrets, history=False, metadata=msgspec.to_builtins(notice))
    return Envelope(new_id(), job.queue, NOTICE, job.payload, headers.encode(), priority=100)


def read(job: Reserved) -> Notice:
    return msgspec.convert(read_headers(job.headers).metadata, Notice)
