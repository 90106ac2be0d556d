"""Each task as a job, with an observer that notes its start and sends Django's signals."""

import inspect
import logging
import time
import traceback
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import TaskContext
from django.tasks.signals import task_finished, task_started
from msgspec.structs import replace

from queuekit.contracts import Settlement, retry
from queuekit.contracts.spec import read_headers
from queuekit.dispatch.handle import store_of
from queuekit.dispatch.job import Job
from queuekit.django import reports
from queuekit.django.enqueued import Enqueued
from queuekit.django.registry import Known, known
from queuekit.django.values import plain
from queuekit.errors import QueueError
from queuekit.execution import Run, RunResult, observers
from queuekit.jobs.decorators import parameters_of
from queuekit.jobs.handler import default_name, handlers
from queuekit.jobs.running import current_connection, running
from queuekit.jobs.secrets import Secrets, marked_names
from queuekit.lifecycle import details

log = logging.getLogger("queuekit")

_attempt: ContextVar["_Attempt"] = ContextVar("queuekit.django.attempt")


def register(task: Any, options: Mapping[str, Any]) -> Known:
    name = default_name(task.func)
    if (entry := known.get(name)) and entry.task.func is task.func and name in handlers:
        return entry
    placing = {"name": name, "queue": task.queue_name, "priority": int(task.priority)}
    job = Job(_handler(task), {**options, **placing})
    # The handler has no annotations, so the marks of secrets come from the task's own function.
    headers = replace(read_headers(job.route.target.headers), secrets=marked_names(task.func))
    # With `extra` in its own options, a task keeps its details also when it is dispatched by name.
    headers = replace(headers, extra=Enqueued().encode())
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
        self._run = run
        self._job = run.job
        self._details = details.so_far(run.job, run.job.attempts)
        self._started_at = run.host.now()
        self._began = time.monotonic()
        self._result: Any = None

    async def started(self) -> None:
        _attempt.set(self)
        await self._off_the_loop(self._start)

    async def ended(self, result: RunResult) -> None:
        """A task that will run again has not finished, so Django is told nothing."""
        if result.ending == "succeeded":
            await self._off_the_loop(partial(self._succeed, result))
        elif result.reported is not None:
            await self._off_the_loop(partial(self._fail, result))

    def call(self) -> Any:
        result = self._result
        context = [TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    async def _off_the_loop(self, work: Callable[[], None]) -> None:
        """Run `work` off the event loop, since the store blocks and receivers may use the ORM."""
        await sync_to_async(work)() if self._run.is_async else work()

    def _start(self) -> None:
        if known[self._job.name].job.handler.spec.keep_result:
            self._note_start()
        reports.add_current_run(self._details, self._started_at, self._run.host.worker)
        self._result = self._announce(task_started, "RUNNING")

    def _note_start(self) -> None:
        """Store the task's start. A lease does not show it, since workers reserve jobs early."""
        host, job = self._run.host, self._job
        note = retry.with_start(job, self._started_at, host.worker)
        try:
            store_of(host.connection).settle(Settlement(job.queue, outcomes=[note]))
        except QueueError as error:  # The task must not fail, or run again, because of this.
            log.warning("%s Task %s will show as READY while it runs.", error, job.id)

    def _succeed(self, result: RunResult) -> None:
        self._details.ended_at = self._started_at + time.monotonic() - self._began
        self._announce(task_finished, "SUCCESSFUL", value=result.value)

    def _fail(self, result: RunResult) -> None:
        assert result.outcome and result.reported
        outcome, seconds = result.outcome, time.monotonic() - self._began
        if self._result:  # Otherwise another runner ran it, and the supervisor has timed that.
            outcome = retry.timed(outcome, self._started_at, seconds, self._run.host.worker)
        self._details = details.so_far(self._job, outcome.attempts)
        self._details.ended_at = self._started_at + seconds
        try:
            raise result.reported
        except BaseException:  # Django logs the exception that is being handled.
            self._announce(task_finished, "FAILED", failure=result.error)

    def _announce(self, signal: Any, status: str, **end: Any) -> Any:
        """Send one of Django's task signals. If a receiver raises, Django only logs that."""
        job = self._job
        result = reports.task_result(job.name, job.id, job.queue, self._details, status, **end)
        signal.send_robust(type(result.task.get_backend()), task_result=result)
        return result


def _hide_secrets(record: logging.LogRecord) -> bool:
    """Django logs the traceback of a receiver that raises, which may quote the arguments."""
    if record.exc_info and (run := running.get(None)) and (secrets := Secrets(run.job)):
        text = "".join(traceback.format_exception(*record.exc_info))
        record.exc_info, record.exc_text = None, secrets.scrub(text).rstrip()
        record.msg, record.args = secrets.scrub(record.getMessage()), None
    return True


logging.getLogger("django.dispatch").addFilter(_hide_secrets)
