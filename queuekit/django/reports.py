"""Django's `TaskResult`, from a job, its result and its journal."""

from typing import Any

import msgspec
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError

from queuekit.contracts import Records
from queuekit.django import journal
from queuekit.django.journal import Enqueued, Journal, as_datetime
from queuekit.django.registry import known
from queuekit.execution.reporting import stand_in_type
from queuekit.lifecycle.status import Sighting

_STATUS = {
    "running": "RUNNING",
    "succeeded": "SUCCESSFUL",
    "failed": "FAILED",
    "cancelled": "FAILED",
}


def task_result(task: Any, id: str, notes: Journal, status: str, value: Any = None) -> Any:
    # `enqueue` names its alias, and its ids begin with the time in nanoseconds.
    enqueued_at = int(id[:16], 16) / 1e9 if notes.enqueued.alias else None
    result = TaskResult(
        task=task,
        id=id,
        status=TaskResultStatus(status),
        enqueued_at=as_datetime(enqueued_at),
        started_at=as_datetime(notes.started_at),
        last_attempted_at=as_datetime(notes.last_attempted_at),
        finished_at=as_datetime(notes.ended_at) if status in ("SUCCESSFUL", "FAILED") else None,
        args=notes.args,
        kwargs=notes.kwargs,
        backend=task.backend,
        errors=[TaskError(exception_class_path=c, traceback=text) for c, text in notes.errors],
        worker_ids=list(notes.worker_ids),
    )
    object.__setattr__(result, "_return_value", value)
    return result


def from_store(store: Records, id: str, seen: Sighting) -> Any:
    """The status is the queue's, which knows of timeouts, crashes and cancellations."""
    job, result, found = seen.job, seen.result, seen.job or seen.result
    assert found
    entry, status, value = known[found.name], _STATUS.get(seen.status, "READY"), None
    notes = journal.read(store, id) or (
        journal.blank(job, entry.signature) if job else Journal(Enqueued(), [], {})
    )
    attempts = job.attempts if job else None
    notes.worker_ids = padded(notes.worker_ids, attempts.count if attempts else 0)
    if status == "RUNNING" and not notes.started_at:
        status = "READY"  # it is only reserved
    elif result and status == "SUCCESSFUL":
        if result.value.json:
            value = msgspec.json.decode(result.value.json)
        else:
            status = "FAILED"
            notes.errors.append(error_without_exception(f"The task ran, but {result.value.note}."))
    elif seen.status == "cancelled":
        notes.errors.append(error_without_exception("The task was cancelled."))
    elif status == "FAILED" and not (notes.ended_at and notes.errors):
        text = attempts.error if attempts else result.value.note if result else ""
        notes.errors.append(error_without_exception(text))
        notes.ended_at = job.at if job else None
    return task_result(entry.as_enqueued(notes.enqueued, found.queue), id, notes, status, value)


def padded(worker_ids: list[str], attempts: int) -> list[str]:
    """Django counts attempts by these, and an attempt may have left no note."""
    return ["unknown"] * (attempts - len(worker_ids)) + worker_ids


def error_without_exception(text: str) -> tuple[str, str]:
    return class_path(stand_in_type(text)), text


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
