"""A stored or finished job as plain data, with its secrets hidden.

Its texts are users' own, so escape them wherever they are shown.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, overload
from urllib.parse import unquote

import msgspec
from msgspec import UNSET, DecodeError, Struct
from msgspec.structs import replace

from queuekit.contracts import Attempts, Backend, StoredJob, grouping, uniqueness
from queuekit.contracts.queues import is_internal, is_side_queue
from queuekit.contracts.retry import Attempt, AttemptOutcome, past_attempts, read_notes
from queuekit.contracts.spec import Headers, read_headers
from queuekit.contracts.workflow import BATCH
from queuekit.dispatch.outbox_rows import OUTBOX, state_of, unwrap
from queuekit.dispatch.step_info import StepInfo, describe_wait, steps_of
from queuekit.history.reading import FinishedJob, HistoryReader
from queuekit.jobs.secrets import Hider, Secrets
from queuekit.lifecycle import results, retrying
from queuekit.lifecycle.durable.saved import progress_of
from queuekit.lifecycle.durable.waiting import awaited_by
from queuekit.lifecycle.status import status_of

JobState = Literal[
    "waiting", "delayed", "ready", "running", "failed", "succeeded", "cancelled", "expired"
]


class AttemptInfo(Struct):
    """One run of a job that is over. Nobody knows the times or the worker of a `lost` one."""

    number: int
    outcome: AttemptOutcome
    started: datetime | None
    seconds: float | None
    worker: str
    error: str


class JobInfo(Struct):
    """What is known about a job. Of a finished one, that is only what the history has kept."""

    id: str
    name: str
    queue: str
    state: JobState
    at: datetime | None
    """When it became or becomes ready, when its wait began, when its lease ends, or when it failed
    or finished. None if only its result is left."""
    arguments: dict[str, Any] | None = None
    """As JSON data. None if they cannot be read."""
    attempts: list[AttemptInfo] = []
    """The last 20, oldest first."""
    attempt_count: int = 0
    """Its runs that are over. A retry by an operator starts this and the next two counts again."""
    failures: int = 0
    crashes: int = 0
    error: str = ""
    traceback: str = ""
    result: Any = None
    """The return value as JSON data, while `keep_result` keeps it. A search leaves it out."""
    waits_for: str | None = None
    """What a waiting job waits for, in words."""
    cancelling: bool = False
    """Whether it has been cancelled, and has yet to end."""
    uncommitted: bool = False
    """Whether it is held up because nobody knows if its transaction has committed."""
    ran_to_end: bool | None = None
    """Whether the handler of a finished job returned. That of a cancelled job may have."""
    expires_at: datetime | None = None
    priority: int | None = None
    options: dict[str, Any] = {}
    """Those of its dispatch."""
    group: str | None = None
    unique_key: str | None = None
    """A digest, while the job holds its key."""
    batch: str | None = None
    """The id of the batch of which it is a member or a callback."""
    progress: dict[str, float | None] | None = None
    """`done` and `total`, as a running job last reported them."""
    corrupt_payload: str | None = None
    """In place of `arguments` that cannot be read."""
    steps: list[StepInfo] = []
    """Those of a durable job that is still stored. A search leaves them out."""


def info_of(store: Backend, id: str, history: HistoryReader) -> JobInfo | None:
    """Describe a stored or finished job, or return None if nothing is known of it.

    The stored job is read first. The write that deletes it adds its record, so one of them is seen.
    """
    jobs = [job for job in store.find([id]) if not is_side_queue(job.queue) or _needs_person(job)]
    if job := min(jobs, key=lambda job: is_internal(job.queue), default=None):
        info = stored_info(job)
        if not is_internal(job.queue) and (status := status_of(job)) != "unknown":
            info.state, info.cancelling = status, job.cancelled and status == job.state
        if retrying.uncommitted_starts(store, [job]):
            info.error, info.uncommitted = retrying.UNCOMMITTED, True
        if not is_internal(job.queue) and (progress := progress_of(store, [job]).get(id)):
            info.steps = steps_of(job, progress, time.time())
        return info
    record, kept = history.find(id), results.read(store, id)
    if record:
        info = finished_info(record)
    elif kept and kept.state != "failed":
        info = JobInfo(id, kept.name, kept.queue, kept.state, None)
    else:
        return None
    if kept and kept.value.json and kept.name != BATCH:
        with suppress(ValueError, DecodeError, RecursionError):
            info.result = Hider().hide(msgspec.json.decode(kept.value.json))
    return info


def stored_info(job: StoredJob) -> JobInfo:
    job = _showable(job)
    attempts, notes = job.attempts or Attempts(), read_notes(job.attempts)
    secrets, headers = Secrets(job), read_headers(job.headers)
    options = {
        "max_attempts": headers.max_attempts,
        "timeout": headers.timeout,
        "soft_timeout": headers.soft_timeout,
        "keep_result": headers.keep or UNSET,
    }
    progress = notes.progress if job.state == "running" else None
    holds_key = job.key and job.key[0] != uniqueness.FREED and job.state != "failed"
    batch = headers.place and (headers.place.batch or headers.place.callback_of)
    listed = (replace(a, error=secrets.scrub(a.error)) for a in past_attempts(job.attempts))
    return JobInfo(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=job.state,
        at=as_datetime(job.at),
        arguments=secrets.arguments,
        attempts=list(map(_attempt_info, listed)),
        attempt_count=attempts.count,
        failures=notes.failures,
        crashes=attempts.crashes,
        error=secrets.scrub(retrying.error_of(job)),
        traceback=secrets.scrub(notes.traceback),
        waits_for=_waits_for(job, headers),
        cancelling=job.cancelled,
        uncommitted=retrying.is_uncommitted(job),
        expires_at=as_datetime(headers.expires_at),
        priority=job.priority,
        options={name: value for name, value in options.items() if value is not UNSET},
        group=secrets.scrub_cut(unquote(grouping.group_name(job.group).partition("!")[0])) or None,
        unique_key=uniqueness.name_of(job.key) if holds_key else None,
        batch=batch.id if batch else None,
        progress={"done": progress[0], "total": progress[1]} if progress else None,
        corrupt_payload=secrets.scrub_corrupt(job.payload) if secrets.arguments is None else None,
    )


def finished_info(job: FinishedJob) -> JobInfo:
    try:
        arguments = _decode_arguments(job.arguments)
    except (ValueError, DecodeError, RecursionError):
        arguments = None
    outcomes = [attempt.outcome for attempt in job.attempts]
    return JobInfo(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=job.state,
        at=as_datetime(job.finished),
        arguments=arguments,
        attempts=list(map(_attempt_info, job.attempts)),
        attempt_count=job.attempts[-1].number if job.attempts else 0,
        failures=outcomes.count("failed"),
        crashes=outcomes.count("crashed") + outcomes.count("lost"),
        error=job.attempts[-1].error if job.attempts else "",
        ran_to_end=job.returned or job.state == "succeeded",
    )


@overload
def as_datetime(seconds: float) -> datetime: ...
@overload
def as_datetime(seconds: None) -> None: ...
def as_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


_decode_arguments = msgspec.json.Decoder(dict[str, Any] | None).decode


def _needs_person(job: StoredJob) -> bool:
    """Whether to show one of queuekit's own jobs: only if it has failed, and is not a batch."""
    return job.state == "failed" and job.name != BATCH


def _attempt_info(each: Attempt) -> AttemptInfo:
    started = as_datetime(each.started)
    return AttemptInfo(each.number, each.outcome, started, each.seconds, each.worker, each.error)


def _waits_for(job: StoredJob, headers: Headers) -> str | None:
    if awaits := awaited_by(job):
        return describe_wait(job, awaits)
    if job.state != "waiting":
        return None
    if not job.wait:
        return "the end of an earlier run with its unique key"
    if job.wait.fails:
        return "its transaction to commit"
    if job.name == BATCH:
        return "its members"
    if not (place := headers.place):
        return "a signal"
    if place.callback_of:
        return f"the members of batch {place.callback_of.id}, or a step of its callback"
    if place.batch:
        return f"its turn in batch {place.batch.id}"
    return "the step before it in its chain"


def _showable(job: StoredJob) -> StoredJob:
    """Return the job as it may be shown. An outbox row is shown as the job inside it.

    The payloads of queuekit's own jobs hold other jobs with their secrets, so they are left out.
    """
    if job.queue.startswith(OUTBOX):
        try:
            inside = unwrap(job)
        except DecodeError:
            return replace(job, payload=b"{}")
        job = replace(job, headers=inside.headers, queue=inside.queue, priority=inside.priority)
        job.state = state_of(job)
    return replace(job, payload=b"{}") if is_internal(job.queue) else job
