"""queuekit's loggers, which `logging.config` cannot turn off, and a handler cannot break."""

import logging
import sys
from contextlib import suppress
from typing import Any

FAILURES = "queuekit.failures"
"""The logger that gets one record for each job that has failed for good."""


def keep_enabled() -> None:
    """By default, `dictConfig` and `fileConfig` disable every logger that they do not name.

    That would hide a lost job or a broken hook. An application can still set the loggers' level.
    """
    for logger in map(logging.getLogger, ("queuekit", FAILURES)):
        if not isinstance(logger, _Protected):
            logger.__class__ = type("Logger", (_Protected, type(logger)), {})


class _Protected(logging.Logger):
    disabled: Any = property(lambda logger: False, lambda logger, value: None)

    def handle(self, record: logging.LogRecord) -> None:
        """Contain the errors of logging handlers, so that a broken one cannot end a runner."""
        try:
            super().handle(record)
        except Exception as error:
            with suppress(Exception):
                kind = type(error).__name__
                print(f"A logging handler raised {kind}: {record.getMessage()}", file=sys.stderr)


def is_logged_by_supervisor(record: logging.LogRecord) -> bool:
    """Celery's record of a failure is marked, because its tracer also logs other errors."""
    return is_final_failure(record) or getattr(record, "is_task_failure", False)


def is_final_failure(record: logging.LogRecord) -> bool:
    """Whether the record reports a job that has failed for good. Django logs that for its tasks."""
    return record.name in (FAILURES, "django.tasks") and record.levelno == logging.ERROR
