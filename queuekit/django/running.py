"""Each task as a job, with an observer that keeps its journal and sends Django's signals."""

import inspect
import logging
import os
import socket
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import TaskContext
from django.tasks.signals import task_finished, task_started
from msgspec.structs import replace

from queuekit.contracts.retry import read_notes
from queuekit.contracts.spec import read_headers
from queuekit.dispatch.handle import store_of
from queuekit.dispatch.job import Job
from queuekit.django import journal, reports
from queuekit.django.journal import plain
from queuekit.django.registry import Known, known
from queuekit.errors import QueueError
from queuekit.execution import Result, Run, observers
from queuekit.jobs.decorators import parameters_of
from queuekit.jobs.handler import default_name, handlers
from queuekit.jobs.running import current_connection, running
from queuekit.jobs.secrets import Secrets, marked_names

_attempt: ContextVar["_Attempt"] = ContextVar("queuekit.django.attempt")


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
    known[name], observers[name] = Known(task, job), _Attempt
    return known[name]


def _handler(task: Any) -> Any:
    def run(*_: Any, **__: Any) -> Any:
        return plain(_attempt.get().call(), current_connection())

    async def run_async(*_: Any, **__: Any) -> Any:
        return plain(await _attempt.get().call(), current_connection())

    handler: Any = run_async if inspect.iscoroutinefunction(task.func) else run
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(handler, name, getattr(task.func, name))
    handler.__signature__ = _signature(task)
    return handler


def _signature(task: Any) -> inspect.Signature:
    """What `enqueue` takes, through the task's decorators. It is plain JSON, whatever they say.

    The defaults only mark what a call may leave out, since the task is called as it was enqueued.
    """
    parameters = parameters_of(task.func)
    optional = set(parameters.without_default) & parameters.optional
    defaults = dict.fromkeys(optional) | parameters.defaults
    given = [
        each.replace(annotation=each.empty, default=defaults.get(name, each.empty))
        for name, each in parameters.by_name.items()
        if not (task.takes_context and (name,) == parameters.positional[:1])
    ]
    # A decorator may supply an argument that comes before required ones.
    return inspect.Signature(
        sorted(given, key=lambda each: each.kind), __validate_parameters__=False
    )


class _Attempt:
    def __init__(self, run: Run) -> None:
        self._job = job = run.job
        self._is_async = run.is_async
        self._known = known[job.name]
        self._store = store_of(run.host.connection)
        self._keep = self._known.job.handler.spec.keep_result
        self._journal = journal.blank(job, self._known.signature)
        self._task = self._known.as_enqueued(self._journal.enqueued, job.queue)
        self._result: Any = None

    async def started(self) -> None:
        _attempt.set(self)
        await self._off_the_loop(self._start)

    async def ended(self, result: Result) -> None:
        lost_its_lease = result.stopped and result.ending == "released"
        if not lost_its_lease:  # If it has, the journal is another worker's by now.
            await self._off_the_loop(partial(self._end, result))

    def call(self) -> Any:
        context = [TaskContext(task_result=self._result)] if self._task.takes_context else []
        return self._task.func(*context, *self._result.args, **self._result.kwargs)

    async def _off_the_loop(self, work: Callable[[], None]) -> None:
        """The store blocks, and a signal's receivers may use the ORM."""
        await sync_to_async(work)() if self._is_async else work()

    def _start(self) -> None:
        now, notes = time.time(), self._journal
        earlier = self._job.attempts.count if self._job.attempts else 0
        if earlier:
            notes = self._recall()
        notes.started_at, notes.last_attempted_at = notes.started_at or now, now
        notes.ended_at = None
        notes.worker_ids = [*reports.padded(notes.worker_ids, earlier), _worker_id()]
        self._result = self._announce(task_started, "RUNNING")

    def _end(self, result: Result) -> None:
        notes = self._journal if self._result else self._recall()
        notes.ended_at = time.time()
        if result.ending == "succeeded":
            self._announce(task_finished, "SUCCESSFUL", result.value)
            return
        if result.ending != "released":
            notes.errors.append(self._describe(result))
        if result.reported is None:  # It will run again, so it has not finished.
            self._announce(None, "FAILED")
            return
        try:
            raise result.reported
        except BaseException:  # Django logs the exception that is being handled.
            self._announce(task_finished, "FAILED")

    def _describe(self, result: Result) -> tuple[str, str]:
        if result.stopped or result.exception is None:
            return reports.error_without_exception(result.error)
        assert result.outcome
        text = read_notes(result.outcome.attempts).traceback or result.error
        return reports.class_path(type(result.exception)), text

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
    """Django logs the traceback of a receiver that raises, which may quote the arguments."""
    if record.exc_info and (run := running.get(None)) and (secrets := Secrets(run.job)):
        text = "".join(traceback.format_exception(*record.exc_info))
        record.exc_info, record.exc_text = None, secrets.scrub(text).rstrip()
        record.msg, record.args = secrets.scrub(record.getMessage()), None
    return True


logging.getLogger("django.dispatch").addFilter(_hide_secrets)


def _worker_id() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
