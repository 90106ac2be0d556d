"""How a worker's processes write their logs."""

import json
import logging
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from queuekit.jobs.running import running
from queuekit.logs import is_logged_by_supervisor
from queuekit.text import PROSE, printable
from queuekit.worker.options import Options

_COLOURS = {"done": 32, "retrying": 33, "warning": 33, "failed": 31, "error": 31, "critical": 31}


def _local_zone() -> tzinfo | None:
    name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    with suppress(OSError, ValueError, KeyError):
        if not name.startswith("/"):
            return ZoneInfo(name)
        with open(name, "rb") as file:
            return ZoneInfo.from_file(file)
    return datetime.now().astimezone().tzinfo


_ZONE = _local_zone()
"""The time zone is read before the application loads, because Django changes it for the process."""


def handler(options: Options) -> logging.Handler:
    stream = logging.StreamHandler(sys.stderr)
    stream.setFormatter(_Json() if options.log_format == "json" else _Text())
    return stream


def join_application(options: Options) -> None:
    """Connect a runner's logging to the worker's log, after the application has set up its own.

    If the application has no handlers, all records go to the worker's log. If it logs only to files
    or trackers, queuekit's own records also go to the worker's log, where an operator looks for
    them.
    """
    own = handler(options)
    own.addFilter(lambda record: not is_logged_by_supervisor(record))
    if not logging.root.handlers:
        logging.basicConfig(handlers=[own], level=level(options))
    elif not any(map(_writes_to_console, logging.root.handlers)):
        logging.getLogger("queuekit").addHandler(own)


def _writes_to_console(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", None) in (sys.stdout, sys.stderr)


def level(options: Options) -> int:
    return logging.WARNING if options.quiet else logging.INFO


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """Return the fields that queuekit gave the record, or else those of the running job."""
    fields: dict[str, Any] = getattr(record, "queuekit", {})
    if not fields and (run := running.get(None)):
        return {"job": run.job.name, "id": run.job.id}
    return fields


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")

    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        event = fields.get("event", record.levelname.lower())
        parts = fields.get("job"), fields.get("id"), super().format(record)
        text = "  ".join(filter(None, parts))
        if traceback := fields.get("traceback"):
            text += f"\n{traceback.rstrip()}"
        # Later lines are indented, so that a job's text cannot pass for another log entry.
        text = printable(text, keep=PROSE).replace("\n", "\n    ")
        moment = datetime.fromtimestamp(record.created, _ZONE).strftime("%Y-%m-%d %H:%M:%S")
        if self._coloured:
            return f"\x1b[2m{moment}\x1b[0m \x1b[{_COLOURS.get(event, 36)}m{event:<8}\x1b[0m {text}"
        return f"{moment} {event:<8} {text}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": super().format(record),
        }
        return json.dumps(line | _fields(record))
