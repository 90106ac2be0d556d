"""The settings that bound the history of finished jobs."""

import re
from typing import NamedTuple

from queuekit.contracts import ConnectionSettings

_WEEK = 7 * 86400
_SMALLEST = 1 << 16
_SIZE = re.compile(r"(\d[\d_]{0,19}(?<!_)(?:\.\d{1,2})?)\s*(?:([kmgt])(i?))?b?")


class HistorySettings(NamedTuple):
    seconds: float
    """How long a record is kept, or 0 if the history is off."""
    bytes: int
    full: bool
    """Whether every argument is kept, and not only numbers, booleans, UUIDs and ids."""


def read_history_settings(settings: ConnectionSettings, kind: str) -> HistorySettings:
    """`kind` names the backend. One that keeps its jobs in memory gets less room by default."""
    seconds = settings.number("QUEUE_HISTORY_SECONDS", _WEEK, 0)
    size = _size(settings, (256 if kind == "database" else 32) << 20)
    arguments = settings.text("QUEUE_HISTORY_ARGUMENTS", "ids").lower()
    if arguments not in ("ids", "full"):
        raise settings.invalid("QUEUE_HISTORY_ARGUMENTS", "must be ids or full")
    return HistorySettings(seconds if size else 0, size, arguments == "full")


def _size(settings: ConnectionSettings, default: int) -> int:
    if found := _SIZE.fullmatch(settings.text("QUEUE_HISTORY_BYTES", str(default)).lower()):
        number, prefix, binary = found.groups()
        unit = (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1) if prefix else 1
        size = round(float(number) * unit)
        if float(number) == 0 or _SMALLEST <= size < 1 << 62:
            return size
    rule = "must be a size of at least 64KiB, such as 268435456 or 256MiB, or 0 for no history"
    raise settings.invalid("QUEUE_HISTORY_BYTES", rule)
