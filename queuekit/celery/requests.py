"""Turns a job into the `Request` with which Celery's own worker would handle its message."""

from functools import cache
from typing import Any

import celery.worker.request  # noqa: F401 (This also imports the tracer, which `internals` uses.)
from celery import signals
from celery.app.task import Context
from celery.utils.imports import symbol_by_name
from kombu import Message
from kombu.serialization import prepare_accept_content

from queuekit.celery import messages
from queuekit.celery.publishing import Sender, sender
from queuekit.contracts import Reserved

_request_class = cache(symbol_by_name)


class Delivery:
    """One message in the hands of Celery. What Celery sends meanwhile is on behalf of its job."""

    def __init__(self, app: Any, message: Message, job: Reserved, hostname: str | None) -> None:
        self.app = app
        self.message = message
        self.task = app.tasks.get(message.headers["task"])
        self.sender = Sender(job, str(message.headers["id"]))
        self.is_requeued = False
        """Whether Celery has asked for the message to be delivered again."""
        self.embed: dict[str, Any] = {}
        self._hostname = hostname
        sender.set(self.sender)

    def load(self) -> Any:
        """Load the body and return a `Request`, or None for a task that is not registered."""
        message = self.message
        if message.errors:  # It could not be decompressed.
            raise message.errors[0][1]
        body = message.payload
        self.embed = body[2] or {}
        if chord := self.embed.get("chord"):
            self.sender.chord = message.headers.get("group"), chord["options"].get("task_id")
        if self.task is None:
            return None
        return _request_class(self.task.Request)(
            message,
            app=self.app,
            task=self.task,
            hostname=self._hostname,
            body=body,
            decoded=True,
            on_reject=self._note_rejection,
        )

    def mark_failed(self, error: BaseException) -> None:
        """Do what follows from a failure, where Celery has no method that is sure to."""
        context = Context(self.message.headers, delivery_info=self.message.delivery_info)
        context.update(self.embed)
        task = self.task
        is_ignored = context.ignore_result or (task is not None and task.ignore_result)
        is_stored = not is_ignored or (task is not None and task.store_errors_even_if_ignored)
        self.backend.mark_as_failure(context.id, error, request=context, store_result=is_stored)
        if task is not None:
            args, kwargs, _ = self.message.payload if self.embed else ((), {}, None)
            signals.task_failure.send(
                task,
                task_id=context.id,
                exception=error,
                args=args,
                kwargs=kwargs,
                traceback=None,
                einfo=None,
            )

    @property
    def backend(self) -> Any:
        return (self.app if self.task is None else self.task).backend

    def _note_rejection(self, logger: object, errors: object, requeue: bool) -> None:
        self.is_requeued = requeue


class Requests:
    def __init__(self, app: Any, hostname: str | None) -> None:
        self._app = app
        self._hostname = hostname
        self._accept = prepare_accept_content(app.conf.accept_content)

    def delivery_of(self, job: Reserved) -> Delivery:
        return Delivery(self._app, messages.unpack(job, self._accept), job, self._hostname)
