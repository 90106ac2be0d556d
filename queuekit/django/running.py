"""Each task as a job, whose handler keeps the journal and sends Django's signals."""

import asyncio
import inspect
import logging
import os
import socket
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import TaskContext
from django.tasks.signals import task_finished, task_started
from msgspec.structs import replace

from queuekit.contracts import Reserved
from queuekit.contracts.retry import Rules
from queuekit.contracts.spec import read_headers
from queuekit.django import journal, reports
from queuekit.django.journal import plain
from queuekit.django.registry import Known, known
from queuekit.errors import QueueError
from queuekit.jobs import hooks
from queuekit.jobs.handler import default_name, handlers
from queuekit.jobs.running import running, serving
from queuekit.jobs.secrets import Secrets, marked_names
from queuekit.producer.handle import store_of
from queuekit.producer.job import Job
from queuekit.worker.runner import endings

_LONGEST_TRACEBACK = 8000


def register(task: Any, options: Mapping[str, Any]) -> Known:
    name = default_name(task.func)
    if (entry := known.get(name)) and entry.task.func is task.func and name in handlers:
        return entry
    placing = {"name": name, "queue": task.queue_name, "priority": int(task.priority)}
    job = Job(_handler(task), {**options, **placing})
    # The handler has no annotations, so the marks of secrets come from the task's own function.
    headers = replace(read_headers(job.route.target.headers), secrets=marked_names(task.func))
    target = replace(job.route.target, headers=headers.encode())
    job.route = replace(job.route, target=target)
    job.handler.spec = replace(job.handler.spec, target=target)
    known[name] = Known(task, job)
    return known[name]


def _handler(task: Any) -> Any:
    def run(*_: Any, **__: Any) -> Any:
        attempt = _Attempt(running.get())
        attempt.start()
        try:
            value = plain(attempt.call())
        except (Exception, SystemExit) as error:
            attempt.fail(error)
            raise
        attempt.succeed(value)
        return value

    async def run_async(*_: Any, **__: Any) -> Any:
        attempt = _Attempt(running.get())
        await sync_to_async(attempt.start)()
        try:
            value = plain(await attempt.call())
        except (Exception, SystemExit) as error:
            await sync_to_async(attempt.fail)(error)
            raise
        await sync_to_async(attempt.succeed)(value)
        return value

    handler: Any = run_async if inspect.iscoroutinefunction(task.func) else run
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(handler, name, getattr(task.func, name))
    parameters = list(inspect.signature(task.func).parameters.values())
    if task.takes_context:
        del parameters[0]
    # A task gets plain JSON, whatever its annotations say.
    handler.__signature__ = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return handler


class _Attempt:
    def __init__(self, job: Reserved) -> None:
        self._job = job
        self._known = known[job.name]
        self._store = store_of(serving.connection if job.token else "sync")
        self._keep = self._known.job.handler.spec.keep_result
        self._journal = journal.blank(job, self._known.signature)
        self._task = self._known.as_enqueued(self._journal.enqueued, job.queue)

    def start(self) -> None:
        now, notes = time.time(), self._journal
        earlier = self._job.history.attempts if self._job.history else 0
        if earlier:
            notes = self._recall()
        notes.started_at, notes.last_attempted_at = notes.started_at or now, now
        notes.ended_at = None
        notes.worker_ids = [*reports.padded(notes.worker_ids, earlier), _worker_id()]
        self._result = self._announce(task_started, "RUNNING")

    def call(self) -> Any:
        context = [TaskContext(task_result=self._result)] if self._task.takes_context else []
        return self._task.func(*context, *self._result.args, **self._result.kwargs)

    def succeed(self, value: Any) -> None:
        self._journal.ended_at = time.time()
        self._announce(task_finished, "SUCCESSFUL", value)

    def fail(self, error: BaseException) -> None:
        """A task that will run again has not finished."""
        ending = endings.judge(self._job, Rules(), error, "")[0] if self._job.token else "failed"
        if ending != "released":
            text = Secrets(self._job).scrub("".join(traceback.format_exception(error)))
            text = text[-_LONGEST_TRACEBACK:].encode(errors="replace").decode()
            self._journal.errors.append((reports.class_path(type(error)), text))
        self._journal.ended_at = time.time()
        self._announce(task_finished if ending == "failed" else None, "FAILED")

    def was_killed(self, error: str) -> None:
        notes = self._recall()
        notes.errors.append(reports.error_without_exception(error))
        notes.ended_at = time.time()
        self._announce(task_finished, "FAILED")

    def _recall(self) -> journal.Journal:
        if self._keep:
            with suppress(QueueError):
                self._journal = journal.read(self._store, self._job.id) or self._journal
        return self._journal

    def _announce(self, signal: Any, status: str, value: Any = None) -> Any:
        if self._keep:
            journal.write(self._store, self._job.id, self._journal, self._keep)
        result = reports.task_result(self._task, self._job.id, self._journal, status, value)
        if signal:  # a receiver's error is logged by Django, and changes no outcome
            signal.send_robust(type(self._task.get_backend()), task_result=result)
        return result


def _hide_secrets(record: logging.LogRecord) -> bool:
    """Django logs a failed task's traceback itself, and again as the context of a receiver's."""
    if record.exc_info and (job := running.get(None)) and (secrets := Secrets(job)):
        text = "".join(traceback.format_exception(*record.exc_info))
        record.exc_info, record.exc_text = None, secrets.scrub(text).rstrip()
        record.msg, record.args = secrets.scrub(record.getMessage()), None
    return True


logging.getLogger("django.tasks").addFilter(_hide_secrets)
logging.getLogger("django.dispatch").addFilter(_hide_secrets)


def _worker_id() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


@hooks.on("failed")
def _after_timeout_or_crash(event: hooks.Event) -> None:
    if event.exception is None and event.job.name in known:
        attempt = _Attempt(event.job._job)
        if asyncio._get_running_loop():  # where receivers could not use the ORM
            threading.Thread(target=attempt.was_killed, args=(event.error,), daemon=False).start()
        else:
            attempt.was_killed(event.error)
