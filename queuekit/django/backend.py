"""What Django calls. It builds one of these for each thread, so none holds any state."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from msgspec.structs import replace

from queuekit.application import django as application
from queuekit.contracts.spec import read_headers
from queuekit.dispatch import outbox_rows
from queuekit.dispatch.handle import in_outbox, store_of, tidy_id
from queuekit.django import reports, running
from queuekit.django.enqueued import Enqueued
from queuekit.django.registry import known
from queuekit.django.values import plain
from queuekit.errors import InvalidJob, QueueError, suggestion
from queuekit.jobs.options import JobOptions, check
from queuekit.lifecycle.details import Details
from queuekit.lifecycle.results import Kept
from queuekit.lifecycle.status import Sighting, look_up
from queuekit.settings.connections import configuration

_LIMITS = ("max_attempts", "timeout")
_OPTIONS = ("connection", *_LIMITS, "backoff", "keep_result")
_DEFAULTS = {"max_attempts": 1, "keep_result": 86400}


class TaskBackend(BaseTaskBackend):  # type: ignore[misc]
    supports_defer = supports_async_task = supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        self.job_options = _checked(self.options, f"TASKS[{alias!r}]['OPTIONS']")
        self.supports_get_result = "keep_result" in self.job_options

    def validate_task(self, task: Any) -> None:
        """Django calls this as a task is defined, which is how a worker comes to know it."""
        super().validate_task(task)
        try:
            running.register(task, self.job_options)
            check({"queue": task.queue_name}, JobOptions, task.module_path)
        except InvalidJob as error:
            raise InvalidTask(str(error)) from None

    def adopt(self, task: Any) -> None:
        with suppress(InvalidJob):  # Such a task cannot have been enqueued here.
            running.register(task, self.job_options)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        connection = self._connection()
        args, kwargs = plain(args, connection), plain(kwargs, connection)
        at = task.run_after.timestamp() if task.run_after else None
        enqueued = Enqueued(self.alias, len(args), int(task.priority), at)
        # The job has the options of the first backend that saw its task, which may be another.
        limits: Any = {name: self.job_options[name] for name in self.job_options.keys() & _LIMITS}
        call = (
            running.register(task, self.job_options)
            .job.options(
                connection=connection,
                queue=task.queue_name,
                priority=enqueued.priority,
                at=task.run_after and task.run_after.astimezone(),
                **limits,
            )
            .bind(*args, **kwargs)
        )
        target = call.route.target
        headers = replace(read_headers(target.headers), extra=enqueued.encode())
        route = replace(call.route, target=replace(target, headers=headers.encode()))
        handle = replace(call, route=route).dispatch()
        nothing_yet = Details(call.payload, headers.extra)
        result = reports.task_result(target.name, handle.id, task.queue_name, nothing_yet, "READY")
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        if not self.supports_get_result:
            raise NotImplementedError(f"TASKS[{self.alias!r}] has keep_result set to None.")
        try:
            id = tidy_id(result_id)
        except InvalidJob as error:
            raise TaskResultDoesNotExist(str(error)) from None
        connection = self._connection()
        seen = _look_for(connection, id)
        if not (found := seen.job or seen.result) or _awaits_commit(seen):
            raise TaskResultDoesNotExist(
                f"There is no task {id}. Its transaction has not committed, it was removed, or "
                "its keep_result is over."
            )
        if found.name not in known:
            # A name from the store must never decide which module is imported.
            application.import_apps_tasks()
            application.adopt_tasks(sys.modules.keys() & {found.name.rpartition(".")[0]})
        if found.name not in known:
            raise TaskResultDoesNotExist(
                f"{id} is of {found.name}, which is not a task in this process. Import its module."
            )
        if isinstance(found, Kept):
            return reports.of_kept_result(id, found)
        return reports.of_stored_job(found)

    def check(self, **kwargs: Any) -> Iterable[Any]:
        try:
            self._connection()
        except QueueError as error:
            yield checks.Error(f"TASKS[{self.alias!r}]: {error}", id="queuekit.E001")

    def _connection(self) -> str:
        return configuration().connection(self.job_options.get("connection")).name


def _look_for(connection: str, id: str) -> Sighting:
    if (seen := look_up(store_of(connection), id)).status != "unknown":
        return seen
    if row := in_outbox(connection, id):
        job = outbox_rows.unwrap(row)
        return Sighting(replace(row, queue=job.queue, headers=job.headers, state="ready"), None)
    return look_up(store_of(connection), id)  # It may just have arrived from the outbox.


def _awaits_commit(seen: Sighting) -> bool:
    """Without an outbox, a transaction stores its jobs as waiting just before it commits."""
    job = seen.job
    return bool(job and job.state == "waiting" and job.wait and job.wait.fails)


def _checked(given: Mapping[str, Any], place: str) -> dict[str, Any]:
    options = {str(name).lower(): value for name, value in given.items()}
    for name in options.keys() - _OPTIONS:
        raise ImproperlyConfigured(
            f"{place} has no option {name!r}. It takes {', '.join(_OPTIONS)}."
            + suggestion(name, _OPTIONS)
        )
    try:
        return check(_DEFAULTS | options, JobOptions, place)
    except InvalidJob as error:
        raise ImproperlyConfigured(str(error)) from None
