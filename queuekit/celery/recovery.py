"""Tells Celery of the ends that its tracer has not seen: crashes, kills and cancellations."""

from contextlib import suppress
from datetime import UTC
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import states
from celery.backends.base import DisabledBackend
from celery.exceptions import NotRegistered, WorkerLostError
from celery.result import AsyncResult
from msgspec.structs import replace

from queuekit.celery import internals
from queuekit.celery.requests import Delivery, Requests
from queuekit.contracts import retry
from queuekit.dispatch.handle import store_of
from queuekit.errors import Fail, JobFailed
from queuekit.execution.reporting import stand_in_type
from queuekit.ids import time_of
from queuekit.jobs.running import Run, running
from queuekit.lifecycle import notices

_LOST = (
    "Its worker or its runner was lost while it held the task, which may have run in part. Without "
    "acks_late it does not run again by itself. If it should, use `queuekit retry`."
)


def finish_interrupted(run: Run, delivery: Delivery, request: Any) -> bool:
    """Deal with a task whose earlier run was cut off. Returns False if it is to run again."""
    delivery.sender.is_recovering = True
    if _has_sent_successor(delivery):
        return True
    if ended := _complete_if_ended(delivery, request):
        run.is_reported = True
        if ended.state == states.SUCCESS:
            return True
        raise Fail(f"It had failed before its worker was lost: {ended.result!r}")
    if request.task.acks_late:
        return False
    error = WorkerLostError(_LOST)
    _report_lost(delivery, request, error)
    run.is_reported = True
    if delivery.sender.has_sent_successor:  # Celery has retried it, for `retry_on_worker_lost`.
        return True
    raise error


def take_notice(requests: Requests) -> None:
    """The handler of the job that follows an end which the task's own handler has not seen."""
    job = running.get().job
    notice = notices.read(job)
    delivery = requests.delivery_of(replace(job, id=notice.id, attempts=notice.attempts))
    delivery.sender.may_repeat = delivery.sender.is_recovering = True
    if _has_sent_successor(delivery):
        return None
    request, error = None, JobFailed(notice.error)
    with suppress(Exception):  # That the body cannot be loaded may be why the task has failed.
        request = delivery.load()
    if request is None:
        return delivery.mark_failed(error if delivery.task else NotRegistered(notice.name))
    if _complete_if_ended(delivery, request):
        return None
    if notice.state != "failed":
        is_expired = notice.state == "expired"
        return internals.announce_revoked(request, expired=is_expired, terminated=notice.has_run)
    if stand_in_type(notice.error) is TimeoutError:
        return request.on_timeout(False, request.time_limits[0] or request.task.time_limit)  # type: ignore[no-any-return]
    if notice.error.startswith("Crashed"):
        return _report_lost(delivery, request, WorkerLostError(notice.error))
    return delivery.mark_failed(error)


def _has_sent_successor(delivery: Delivery) -> bool:
    store = store_of(running.get().host.connection)
    return bool(store.read_results([delivery.sender.successor_marker]))


def _complete_if_ended(delivery: Delivery, request: Any) -> Any:
    """Return the task's result if this job has stored one. Its chord may not have heard of it."""
    if isinstance(backend := delivery.backend, DisabledBackend):
        return None
    result = AsyncResult(request.id, backend, app=delivery.app)
    is_ended = result.state in (states.SUCCESS, states.FAILURE) and _is_newer(result, delivery)
    context = internals.context_of(request)
    is_countable = context.chord and internals.reopen_chord(backend, context)
    if is_ended and is_countable:
        backend.on_chord_part_return(context, result.state, result.result)
    return result if is_ended else None


def _is_newer(result: Any, delivery: Delivery) -> bool:
    """An older result is that of another task with the same id, or of a run before a retry."""
    if not (done := result.date_done):
        return False
    job = delivery.sender.job
    failed = [each for each in retry.past_attempts(job.attempts) if each.outcome == "failed"]
    ends = [each.started + (each.seconds or 0) for each in failed if each.started]
    return bool(
        done.replace(tzinfo=done.tzinfo or UTC).timestamp() >= max(time_of(job.id) or 0, 0, *ends)
    )


def _report_lost(delivery: Delivery, request: Any, error: WorkerLostError) -> None:
    try:
        raise error
    except WorkerLostError:
        request.on_failure(ExceptionInfo())
    if delivery.is_requeued:  # The job has used up its crashes, so it is failed all the same.
        delivery.mark_failed(error)
