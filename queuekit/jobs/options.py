"""Checks the options of `@job` and `.options()`, and turns them into plain data."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict

from queuekit.errors import InvalidJob, suggestion

Duration = float | timedelta
_CENTURY = 100 * 365 * 86400


class _SharedOptions(TypedDict, total=False):
    queue: str
    connection: str
    priority: int
    max_attempts: int | None
    timeout: Duration | None


class JobOptions(_SharedOptions, total=False):
    name: str
    backoff: Duration | Sequence[Duration]
    retry_for: Duration
    fail_on: type[BaseException] | Sequence[type[BaseException]]
    on_failure: Any


class DispatchOptions(_SharedOptions, total=False):
    delay: Duration
    at: datetime
    transaction: Any
    after_commit: bool


def check(given: Mapping[str, Any], allowed: Any, place: str) -> dict[str, Any]:
    """`allowed` is one of the TypedDicts. None leaves an option unset, unless it is a limit."""
    checked = {}
    for option, value in given.items():
        if option not in allowed.__optional_keys__:
            raise InvalidJob(f"{place} has no option {option!r}.{_hint(option, allowed)}")
        if value is None and option not in ("max_attempts", "timeout"):
            continue
        try:
            checked[option] = None if value is None else _RULES[option](value)
        except ValueError as rule:
            raise InvalidJob(f"{place}: {option}={_shown(value)} {rule}.") from None
    if "delay" in checked and "at" in checked:
        raise InvalidJob(f"{place} was given both delay and at. Keep one.")
    if "transaction" in checked and checked.get("after_commit") is False:
        raise InvalidJob(f"{place} was given both transaction and after_commit=False. Keep one.")
    return checked


def _hint(option: str, allowed: Any) -> str:
    if option in JobOptions.__optional_keys__:
        return " Give it to @job."
    if option in DispatchOptions.__optional_keys__:
        return " Give it to .options() when you dispatch."
    elsewhere = {
        "countdown": "delay",
        "eta": "at",
        "tries": "max_attempts",
        "retries": "max_attempts",
    }
    return suggestion(elsewhere.get(option.removeprefix("max_"), option), allowed.__optional_keys__)


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:100]}..."


def queue_name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9_.:-]{1,80}", value):
        raise ValueError("must be 1 to 80 letters, digits, '_', '.', ':' or '-'")
    return "".join(value)  # a plain str, also of an enum's member


def _name(value: object) -> str:
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value.strip()) <= 255):
        raise ValueError("must be 1 to 255 printable characters")
    return value.strip()


def seconds(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _CENTURY:
        raise ValueError("must be seconds or a timedelta, from 0 to 100 years")
    return float(value)


def _positive_seconds(value: object) -> float:
    if seconds(value) == 0:
        raise ValueError("is ambiguous: give a time above 0, or None for no limit")
    return seconds(value)


def _whole(value: object, least: float, most: float, rule: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ValueError(rule)
    return int(value)


def _max_attempts(value: object) -> int:
    if value == 0:
        raise ValueError("is ambiguous: give 1 for no retry, or None for no limit")
    return _whole(value, 1, 2**31, "must be a whole number of at least 1, or None for no limit")


def _backoff(value: object) -> tuple[float, ...]:
    steps = value if isinstance(value, list | tuple) else [value]
    if not steps:
        raise ValueError("must have at least one delay")
    return tuple(seconds(step) for step in steps)


def _exceptions(value: object) -> tuple[type[BaseException], ...]:
    types = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in types):
        raise ValueError("must be an exception class, or a tuple of them")
    return types


def _moment(value: object) -> float:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError("must be a datetime with a time zone, such as datetime.now(UTC)")
    if value.year >= 2200:
        raise ValueError("must be before the year 2200")
    return value.timestamp()


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be True or False")
    return value


def _bound_or_job(value: object) -> object:
    if not hasattr(value, "route"):
        raise ValueError("must be a @job function, or a call of one made with .bind()")
    return value


_RULES: dict[str, Callable[[Any], object]] = {
    "name": _name,
    "queue": queue_name,
    "connection": _name,
    "priority": lambda value: _whole(value, -100, 100, "must be a whole number from -100 to 100"),
    "max_attempts": _max_attempts,
    "timeout": _positive_seconds,
    "backoff": _backoff,
    "retry_for": _positive_seconds,
    "fail_on": _exceptions,
    "on_failure": _bound_or_job,
    "delay": seconds,
    "at": _moment,
    "transaction": lambda value: value,
    "after_commit": _flag,
}
