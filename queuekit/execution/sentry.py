"""Sentry's part in a job, for an application that has called `sentry_sdk.init`.

Only calls that versions 2 and 3 of its SDK share are used, and it is never imported here.
"""

import logging
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any

from queuekit.jobs.current_job import RunningJob
from queuekit.jobs.running import Run
from queuekit.jobs.secrets import Secrets
from queuekit.logs import is_final_failure

_LONGEST_WAIT = 2.0
_PAUSE_IF_SLOW = 60.0


def is_on() -> bool:
    sdk: Any = sys.modules.get("sentry_sdk")
    return hasattr(sdk, "isolation_scope") and sdk.is_initialized()


@asynccontextmanager
async def own_scope(run: Run) -> AsyncIterator[None]:
    """Give the job its own Sentry scope, so its user, tags and breadcrumbs reach no other job."""
    sdk, job = sys.modules["sentry_sdk"], run.job

    def process(event: Any, hint: Any) -> Any:
        record: logging.LogRecord | None = (hint or {}).get("log_record")
        if record and run.owns_process and is_final_failure(record):
            return None  # `capture` has sent this failure already.
        secrets = Secrets(job)
        return _without_secrets(event, secrets) if secrets else event

    with sdk.isolation_scope() as scope:
        if run.owns_process:
            scope.clear_breadcrumbs()
            scope.set_new_propagation_context()
            scope.set_transaction_name(job.name, source="task")
        attempt = RunningJob(run).attempt
        scope.set_tag("queuekit.job", job.name)
        scope.set_context("queuekit", {"id": job.id, "queue": job.queue, "attempt": attempt})
        # Here it runs last, also after the processor that adds a Celery task's arguments.
        sdk.Scope.get_current_scope().add_event_processor(process)
        yield


def capture(run: Run, exc_info: Any, *, stopped: bool) -> None:
    """Send a final failure directly, because an application may keep its logs from Sentry."""
    sdk = sys.modules["sentry_sdk"]

    def as_unhandled(event: Any, hint: Any) -> Any:
        for each in event.get("exception", {}).get("values", ()):
            each["mechanism"] = {**(each.get("mechanism") or {}), "handled": False}
        if stopped:  # Without a stack, Sentry would group the timeouts of all jobs as one.
            event["fingerprint"] = [run.job.name, exc_info[0].__name__]
        return event

    with sdk.new_scope() as scope:
        scope.add_event_processor(as_unhandled)
        sdk.capture_exception(exc_info)


class Delivery:
    """Waits until Sentry has sent its events.

    Sentry's queue holds only 100 events, and is lost if a later job kills the runner.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paused_until = 0.0

    def wait(self) -> None:
        """Wait for the events to be sent. If Sentry is slow, only one call a minute does so."""
        with self._lock, suppress(Exception):  # The transport may be the application's own.
            if is_on() and (began := monotonic()) >= self._paused_until:
                sys.modules["sentry_sdk"].flush(_LONGEST_WAIT)
                if monotonic() - began >= _LONGEST_WAIT:
                    self._paused_until = monotonic() + _PAUSE_IF_SLOW


def _without_secrets(data: Any, secrets: Secrets) -> Any:
    """Return a copy of a Sentry event without the job's secrets.

    Local variables are dropped, because they can hold a secret in a form that no search finds.
    """
    if isinstance(data, dict):
        kept = (item for item in data.items() if not (item[0] == "vars" and "lineno" in data))
        return {key: _without_secrets(value, secrets) for key, value in kept}
    if isinstance(data, list | tuple):
        return [_without_secrets(each, secrets) for each in data]
    if isinstance(data, str):
        return secrets.scrub(data)
    # Sentry will send any other object, such as an argument of a log record, as its `repr`.
    text = repr(data)
    return data if secrets.scrub(text) == text else secrets.scrub(text)
