"""Tells the application about its jobs: its listeners, its logging and Sentry."""

import logging
from typing import Any

from queuekit.errors import JobFailed
from queuekit.execution import sentry
from queuekit.execution.run_result import RunResult
from queuekit.jobs import exceptions
from queuekit.jobs.current_job import RunningJob
from queuekit.jobs.hooks import Event, listeners
from queuekit.jobs.running import Run
from queuekit.jobs.secrets import Secrets, log_exception
from queuekit.logs import FAILURES

log = logging.getLogger(FAILURES)


def emit(name: Any, run: Run, *details: Any) -> None:
    for listener in listeners.get(name, ()):
        try:
            listener(Event(name, RunningJob(run), *details))
        except BaseException:  # Not even Fail or SystemExit may change the outcome.
            log_exception(run.job, "A listener for %r raised", name)


def emit_ending(run: Run, result: RunResult) -> None:
    exception = None if result.stopped else result.exception
    delay = result.outcome.delay if result.outcome else None
    emit(result.ending, run, result.error, exception, delay)


def report_failure(run: Run, result: RunResult, *, logged_by_framework: bool) -> None:
    """Send a final failure to Sentry and the log.

    Outside a runner this only sets `result.reported`, because the exception reaches the caller.
    """
    job = run.job
    result.reported = error = _exception_of(run, result)
    if not run.owns_process or run.is_reported:
        return
    if Secrets(job):
        exceptions.hide_local_variables(error)
    exc_info: Any = type(error), error, exceptions.frames_of(error)
    if sentry.is_on():
        sentry.capture(run, exc_info, stopped=result.stopped)
    if not logged_by_framework:
        details = {"job_name": job.name, "job_id": job.id, "job_queue": job.queue}
        # Trackers group records by their format, so the name is part of it and the id is not.
        text = f"{job.name.replace('%', '%%')} %s failed: %s"
        log.error(text, job.id, result.error, exc_info=exc_info, extra=details)


def stand_in_type(error: str) -> type[Exception]:
    """The type of exception that stands for a failure which had none."""
    return TimeoutError if error.startswith("Timed out") else JobFailed


def _exception_of(run: Run, result: RunResult) -> BaseException:
    if result.exception is not None and not result.stopped:
        return exceptions.fit_to_report(result.exception, Secrets(run.job).scrub)
    # A cancelled async handler's traceback shows where it was when its time ran out.
    frames = None if result.exception is None else result.exception.__traceback__
    return stand_in_type(result.error)(result.error).with_traceback(frames)
