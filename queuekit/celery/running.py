"""The handler of every Celery task."""

from typing import Any

from celery import signals
from celery.exceptions import Ignore, Reject, Retry

from queuekit.celery import internals, recovery
from queuekit.celery.requests import Requests
from queuekit.contracts import retry
from queuekit.errors import Release
from queuekit.jobs.running import running


def run(requests: Requests, task: Any) -> None:
    """A task that has sent its retry or its replacement has succeeded as a job."""
    current = running.get()
    delivery = requests.delivery_of(current.job)
    delivery.sender.may_repeat = bool(task.acks_late)
    request = delivery.load()
    if current.job.attempts and retry.was_interrupted(current.job):
        if recovery.finish_interrupted(current, delivery, request):
            return
        request.delivery_info["redelivered"] = True
    if request.expires and request.revoked():
        return
    if signals.task_received.receivers:
        signals.task_received.send(sender=None, request=request)
    request.acknowledged = not task.acks_late
    error = internals.trace(request, delivery.embed)
    current.is_reported = True
    if error is None or isinstance(error, Retry | Ignore):
        return
    if isinstance(error, Reject):
        if delivery.is_requeued:
            raise Release
        delivery.mark_failed(error)
    raise error
