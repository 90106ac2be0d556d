"""The tasks that this process has imported, each with the job that runs it."""

import dataclasses
import inspect
from typing import Any, NamedTuple

from django.tasks import task_backends
from django.tasks.exceptions import InvalidTask

from queuekit.dispatch.job import Job
from queuekit.django.enqueued import Enqueued
from queuekit.django.values import as_datetime
from queuekit.jobs import introspection


class Known(NamedTuple):
    task: Any
    job: Job[..., Any]

    @property
    def signature(self) -> inspect.Signature:
        return introspection.signature(self.job.handler.function)

    def as_enqueued(self, enqueued: Enqueued, queue: str) -> Any:
        """The task with its `using` options, or as defined if the settings now refuse those."""
        if enqueued.alias not in task_backends:
            return self.task
        try:
            return dataclasses.replace(
                self.task,
                backend=enqueued.alias,
                priority=enqueued.priority,
                queue_name=queue,
                run_after=as_datetime(enqueued.run_after),
            )
        except InvalidTask:
            return self.task


known: dict[str, Known] = {}
