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
    """Run the current job as a task. One that sends a retry or a replacement has succeeded."""
    current = running.get()
    delivery = requests.delivery_of(current.job)
    delivery.sender.may_repeat = bool(task.acks_late)
    request = delivery.load()
    was_cut_off, attempts = retry.was_interrupted(current.job), current.job.attempts
    if was_cut_off and recovery.finish_interrupted(current, delivery, request):
        return
    request.delivery_info["redelivered"] = was_cut_off or bool(attempts and attempts.count)
    if signals.task_received.receivers:
        signals.task_received.send(sender=None, request=request)
    request.acknowledged = not task.acks_late
    error = internals.trace(request, delivery.embed)
    if error is None or isinstance(error, Retry | Ignore):
        return
    current.is_reported = True
    if isinstance(error, Reject):
        if delivery.is_requeued:
            raise Release
        delivery.mark_failed(error)
    raise error
