"""A stored job as plain data. Its texts are users' own: escape them wherever they are shown."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from msgspec import UNSET, DecodeError, Struct
from msgspec.structs import replace

from queuekit.contracts import Attempts, State, StoredJob, grouping, uniqueness
from queuekit.contracts.queues import is_side_queue
from queuekit.contracts.retry import read_notes
from queuekit.contracts.spec import read_headers
from queuekit.dispatch.outbox_rows import OUTBOX, unwrap
from queuekit.jobs.secrets import Secrets


class JobDetails(Struct):
    id: str
    name: str
    queue: str
    state: State
    at: datetime
    """When it became or becomes ready, when its lease ends, or when it failed."""
    priority: int
    attempts: int
    failures: int
    crashes: int
    error: str
    traceback: str
    options: dict[str, Any]
    """Those of its dispatch."""
    group: str | None
    unique_key: str | None
    """A digest, while the job holds its key."""
    batch: str | None
    """The id of the batch of which it is a member or a callback."""
    progress: dict[str, float | None] | None
    """`done` and `total`, as a running job last reported them."""
    arguments: dict[str, Any] | None
    """With the secrets hidden, as in the texts."""
    corrupt_payload: str | None
    """In place of `arguments` that cannot be read."""


def details(job: StoredJob) -> JobDetails:
    job = _showable(job)
    attempts, notes = job.attempts or Attempts(), read_notes(job.attempts)
    secrets = Secrets(job)
    headers = read_headers(job.headers)
    options = {
        "max_attempts": headers.max_attempts,
        "timeout": headers.timeout,
        "soft_timeout": headers.soft_timeout,
        "keep_result": headers.keep or UNSET,
    }
    progress = notes.progress if job.state == "running" else None
    batch = headers.place and (headers.place.batch or headers.place.callback_of)
    holds_key = job.key and job.key[0] != uniqueness.FREED and job.state != "failed"
    return JobDetails(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=job.state,
        at=datetime.fromtimestamp(job.at, UTC),
        priority=job.priority,
        attempts=attempts.count,
        failures=notes.failures,
        crashes=attempts.crashes,
        error=secrets.scrub(attempts.error),
        traceback=secrets.scrub(notes.traceback),
        options={name: value for name, value in options.items() if value is not UNSET},
        group=secrets.scrub_cut(unquote(grouping.group_name(job.group).partition("!")[0])) or None,
        unique_key=job.key[1:] if holds_key else None,
        batch=batch.id if batch else None,
        progress={"done": progress[0], "total": progress[1]} if progress else None,
        arguments=secrets.arguments,
        corrupt_payload=secrets.scrub_corrupt(job.payload) if secrets.arguments is None else None,
    )


def _showable(job: StoredJob) -> StoredJob:
    """A parcel's marks of secrets are in its label. A batch's opening holds other jobs' secrets."""
    queue = job.queue
    if queue.startswith(OUTBOX):
        try:
            inside = unwrap(job)
        except DecodeError:
            return replace(job, payload=b"{}")
        job, queue = replace(job, headers=inside.headers), inside.queue
    return replace(job, payload=b"{}") if is_side_queue(queue) else job
