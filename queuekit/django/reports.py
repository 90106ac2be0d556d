"""Django's `TaskResult`, from a job, its result and its journal."""

import dataclasses
import inspect
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.tasks import TaskResult, TaskResultStatus, task_backends
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask
from django.utils import timezone

from queuekit.contracts import Records
from queuekit.django import journal
from queuekit.django.journal import Enqueued, Journal
from queuekit.errors import JobFailed
from queuekit.producer.job import Job
from queuekit.tracking.status import Sighting

_STATUS = {
    "running": "RUNNING",
    "succeeded": "SUCCESSFUL",
    "failed": "FAILED",
    "cancelled": "FAILED",
}


class Known(NamedTuple):
    """A task that this process has imported."""

    task: Any
    job: Job[..., Any]

    @property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.job.handler.function)

    def as_enqueued(self, enqueued: Enqueued, queue: str) -> Any:
        """As it is defined, if it was enqueued under settings that have changed since."""
        if enqueued.alias not in task_backends:
            return self.task
        changes = {"backend": enqueued.alias, "priority": enqueued.priority, "queue_name": queue}
        try:
            return dataclasses.replace(self.task, **changes, run_after=_time(enqueued.run_after))
        except InvalidTask:
            return self.task


known: dict[str, Known] = {}


def task_result(task: Any, id: str, notes: Journal, status: str, value: Any = None) -> Any:
    result = TaskResult(
        task=task,
        id=id,
        status=TaskResultStatus(status),
        enqueued_at=_time(int(id[:16], 16) / 1e9) if notes.enqueued.alias else None,
        started_at=_time(notes.started_at),
        last_attempted_at=_time(notes.last_attempted_at),
        finished_at=_time(notes.ended_at) if status in ("SUCCESSFUL", "FAILED") else None,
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
    history = job.history if job else None
    notes.worker_ids = padded(notes.worker_ids, history.attempts if history else 0)
    if status == "RUNNING" and not notes.started_at:
        status = "READY"  # it is only reserved
    elif result and status == "SUCCESSFUL":
        if result.value:
            value = msgspec.json.decode(result.value)
        else:
            status = "FAILED"
            notes.errors.append(error_without_exception(f"The task ran, but {result.error}."))
    elif seen.status == "cancelled":
        notes.errors.append(error_without_exception("The task was cancelled."))
    elif status == "FAILED" and not (notes.ended_at and notes.errors):
        text = history.error if history else result.error if result else ""
        notes.errors.append(error_without_exception(text))
        notes.ended_at = job.at if job else None
    return task_result(entry.as_enqueued(notes.enqueued, found.queue), id, notes, status, value)


def padded(worker_ids: list[str], attempts: int) -> list[str]:
    """Django counts attempts by these, and an attempt may have left no note."""
    return ["unknown"] * (attempts - len(worker_ids)) + worker_ids


def error_without_exception(text: str) -> tuple[str, str]:
    return class_path(TimeoutError if text.startswith("Timed out") else JobFailed), text


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _time(seconds: float | None) -> datetime | None:
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment)
