"""Builds Django's `TaskResult` from a task's stored job, or from the result that it has left."""

from collections.abc import Iterator
from typing import Any

import msgspec
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError

from queuekit.contracts import StoredJob
from queuekit.contracts.retry import Attempt, read_notes
from queuekit.django.enqueued import Enqueued
from queuekit.django.registry import known
from queuekit.django.values import as_datetime
from queuekit.execution.reporting import stand_in_type
from queuekit.ids import time_of
from queuekit.jobs.exceptions import class_path
from queuekit.lifecycle import details, retrying
from queuekit.lifecycle.details import Details
from queuekit.lifecycle.results import Kept
from queuekit.lifecycle.status import status_of

_NEVER_FINISHED = {
    "cancelled": "The task was cancelled.",
    "expired": "The task expired before it could start.",
}


def of_stored_job(job: StoredJob) -> Any:
    so_far, state = details.so_far(job, job.attempts), status_of(job)
    status, failure = "READY", _NEVER_FINISHED.get(state, "")
    if state == "failed":
        so_far.ended_at = job.at
        failure = retrying.error_of(job)
    elif state == "running" and (run := _current_run(job)):
        status = "RUNNING"
        add_current_run(so_far, *run)
    return task_result(
        job.name, job.id, job.queue, so_far, "FAILED" if failure else status, failure=failure
    )


def of_kept_result(id: str, kept: Kept) -> Any:
    """Build the result of a finished task. It lacks details only if the store has refused them."""
    task = kept.name, id, kept.queue, kept.details or Details(b"", "")
    json, note = kept.value
    if kept.state != "succeeded":
        return task_result(*task, "FAILED", failure=_NEVER_FINISHED.get(kept.state, note))
    if not json:
        return task_result(*task, "FAILED", failure=f"The task ran, but {note}.")
    return task_result(*task, "SUCCESSFUL", value=msgspec.json.decode(json))


def add_current_run(so_far: Details, started: float | None, worker: str) -> None:
    """Django counts an attempt from its start, and queuekit lists it only once it is over."""
    so_far.attempts += (Attempt(details.next_number(so_far), "unknown", "", started, None, worker),)


def task_result(
    name: str,
    id: str,
    queue: str,
    past: Details,
    status: str,
    *,
    value: Any = None,
    failure: str = "",
) -> Any:
    """`failure` says why it has failed, which need not be the fault of any attempt."""
    entry, enqueued = known[name], Enqueued.read(past.extra)
    task = entry.as_enqueued(enqueued, queue)
    args, kwargs = enqueued.arguments(past.payload, entry.signature)
    errors = list(_errors(past))
    if failure and not (past.attempts and past.attempts[-1].error == failure):
        errors.append(_error_without_exception(failure))
    enqueued_at = time_of(id)
    started_at, last_attempted_at, finished_at = _times(past, enqueued_at or 0)
    result = TaskResult(
        task=task,
        id=id,
        status=TaskResultStatus(status),
        enqueued_at=as_datetime(enqueued_at),
        started_at=as_datetime(started_at),
        last_attempted_at=as_datetime(last_attempted_at),
        finished_at=as_datetime(finished_at) if status in ("SUCCESSFUL", "FAILED") else None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=errors,
        worker_ids=_worker_ids(past),
    )
    object.__setattr__(result, "_return_value", value)
    return result


def _current_run(job: StoredJob) -> tuple[float | None, str] | None:
    """Return the start and the worker of the run under way, or None if the task is only reserved.

    A report of progress overwrites those two, but still shows that the task has started.
    """
    notes = read_notes(job.attempts)
    if not job.attempts or job.attempts.count != notes.counted[0]:
        return None  # These notes are from a run whose lease was lost.
    return notes.running or ((None, "") if notes.progress else None)


def _times(past: Details, enqueued_at: float) -> tuple[float | None, float | None, float | None]:
    """The first start, the last start and the end. They are in order, whichever clocks differ."""
    starts = [max(each.started, enqueued_at) for each in past.attempts if each.started]
    if not starts:
        return None, None, past.ended_at and max(past.ended_at, enqueued_at)
    last = past.attempts[-1]
    is_ended_by_run = last.outcome == "returned" and last.seconds is not None
    ended_at = starts[-1] + (last.seconds or 0) if is_ended_by_run else past.ended_at
    return starts[0], starts[-1], ended_at and max(ended_at, starts[-1])


def _errors(past: Details) -> Iterator[Any]:
    raised = {each.number: each for each in past.raised}
    for attempt in past.attempts:
        if exception := raised.get(attempt.number):
            yield TaskError(
                exception_class_path=exception.class_path,
                traceback=exception.traceback or attempt.error,
            )
        elif attempt.error:
            yield _error_without_exception(attempt.error)


def _error_without_exception(text: str) -> Any:
    return TaskError(exception_class_path=class_path(stand_in_type(text)), traceback=text)


def _worker_ids(past: Details) -> list[str]:
    """Django counts attempts by these, so those that are no longer listed need one too."""
    listed = [each.worker or "unknown" for each in past.attempts]
    return ["unknown"] * (details.next_number(past) - 1 - len(listed)) + listed
