"""Checks the options of `@job` and `.options()`, and turns them into plain data."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta, tzinfo
from typing import Any, Literal, TypedDict

from queuekit.contracts.spec import LIMITS
from queuekit.errors import InvalidJob, suggestion
from queuekit.jobs import cron, hooks, metadata

Duration = float | timedelta
_CENTURY = 100 * 365 * 86400


class _SharedOptions(TypedDict, total=False):
    queue: str
    connection: str
    priority: int
    max_attempts: int | None
    timeout: Duration | None
    soft_timeout: Duration | None
    expires: Duration | datetime


class ScheduleOptions(TypedDict, total=False):
    cron: str
    every: Duration
    timezone: str | tzinfo
    overlap: Literal["allow", "skip"]


class UnscheduleOptions(TypedDict, total=False):
    connection: str
    transaction: Any
    after_commit: bool


class EmitOptions(UnscheduleOptions, total=False):
    keep: Duration


class JobOptions(_SharedOptions, ScheduleOptions, total=False):
    name: str
    backoff: Duration | Sequence[Duration]
    retry_for: Duration
    fail_on: type[BaseException] | Sequence[type[BaseException]]
    on_failure: Any
    unique: bool | str
    unique_until: Literal["started", "finished"]
    debounce: Duration
    group: str
    concurrency: int
    rate: str
    ordered: bool
    throttle_errors: str
    keep_result: Duration
    history: bool | Literal["full"]
    middleware: Sequence[Callable[..., Any]]


class WorkflowOptions(TypedDict, total=False):
    transaction: Any
    after_commit: bool
    metadata: Mapping[str, Any]


class DispatchOptions(_SharedOptions, WorkflowOptions, total=False):
    delay: Duration
    at: datetime


def check(given: Mapping[str, Any], allowed: Any, label: str) -> dict[str, Any]:
    """Check options against `allowed`, one of the TypedDicts, and return their plain values.

    None leaves an option unset, except that for a limit it means no limit. `label` starts each
    error message.
    """
    checked: dict[str, Any] = {}
    for option, value in given.items():
        if option not in allowed.__optional_keys__:
            raise InvalidJob(f"{label} has no option {option!r}.{_hint(option, allowed)}")
        if value is None and option not in LIMITS:
            continue
        try:
            checked[option] = None if value is None else _RULES[option](value)
        except ValueError as rule:
            stop = "" if str(rule).endswith("?") else "."
            # Metadata may be private, or too large to print.
            shown = option if option == "metadata" else f"{option}={_shown(value)}"
            raise InvalidJob(f"{label}: {shown} {rule}{stop}") from None
    if (checked.get("soft_timeout") or 0) >= (checked.get("timeout") or math.inf):
        raise InvalidJob(
            f"{label}: soft_timeout must be shorter than timeout, to leave time for cleaning up."
        )
    if "delay" in checked and "at" in checked:
        raise InvalidJob(f"{label} was given both delay and at. Keep one.")
    if "transaction" in checked and checked.get("after_commit") is False:
        raise InvalidJob(f"{label} was given both transaction and after_commit=False. Keep one.")
    _check_timing(checked, label)
    return checked


def _check_timing(options: Mapping[str, Any], label: str) -> None:
    if "cron" in options and "every" in options:
        raise InvalidJob(f"{label} was given both cron and every. Keep one.")
    if "timezone" in options and "cron" not in options:
        raise InvalidJob(f"{label}: timezone applies only to cron. Add cron, or remove timezone.")
    if "overlap" in options and not ("cron" in options or "every" in options):
        raise InvalidJob(f"{label}: overlap applies only to a schedule. Add cron or every.")


def _hint(option: str, allowed: Any) -> str:
    if allowed is WorkflowOptions and option in DispatchOptions.__optional_keys__:
        return " Give it to each call, as in send.options(...).bind()."
    if allowed is ScheduleOptions and option in DispatchOptions.__optional_keys__:
        return " Give it to the call, as in send.options(...).bind()."
    if option in JobOptions.__optional_keys__:
        return " Give it to @job."
    if option in DispatchOptions.__optional_keys__:
        return " Give it to .options() when you dispatch."
    elsewhere = {
        "countdown": "delay",
        "headers": "metadata",
        "soft_time_limit": "soft_timeout",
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
    return "".join(value)  # This gives a plain str, even for a member of an enum.


def _name(value: object) -> str:
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value.strip()) <= 255):
        raise ValueError("must be 1 to 255 printable characters")
    return value.strip()


def step_name(value: object, function: str) -> str:
    """The name of a durable step or of an event, which `function` takes as its first argument."""
    try:
        return "".join(_name(value))
    except ValueError as rule:
        raise ValueError(f"{function} takes a name first, and {_shown(value)} {rule}.") from None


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


def _keep(value: object) -> float:
    if seconds(value) == 0:
        raise ValueError("must be above 0, or no job could get the event")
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


def _middleware(value: object) -> tuple[Callable[..., Any], ...]:
    functions = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(map(inspect.isgeneratorfunction, functions)):
        raise ValueError("must be a list of functions that each take the job and have one `yield`")
    if for_all := next((each for each in functions if each in hooks.middlewares), None):
        raise ValueError(
            f"has {for_all.__name__}, which @queuekit.middleware puts around every job already. "
            "Remove that decorator, or this option"
        )
    return functions


def moment(value: object) -> float:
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


def _template(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be a template, such as 'account:{account_id}'")
    return value.strip()


def _until(value: object) -> str:
    if (word := str(value).strip().lower()) not in ("started", "finished"):
        raise ValueError("must be 'started' or 'finished'")
    return word


def _overlap(value: object) -> str:
    if (word := str(value).strip().lower()) not in ("allow", "skip"):
        raise ValueError("must be 'allow' or 'skip'")
    return word


def _interval(value: object) -> float:
    if seconds(value) < 0.1:
        raise ValueError("must be at least 0.1 seconds")
    return seconds(value)


def _expiry(value: object) -> datetime | float:
    if isinstance(value, datetime):
        moment(value)
        return value
    try:
        return _positive_seconds(value)
    except ValueError as rule:
        raise ValueError(f"{rule}, or a datetime") from None


def _history(value: object) -> bool | str:
    if isinstance(value, bool):
        return value
    if str(value).strip().lower() != "full":
        raise ValueError("must be True, False, or 'full' to keep every argument")
    return "full"


def _rate(value: object) -> tuple[int, float]:
    """Parse a rate such as "100/minute" into a count and a number of seconds."""
    pattern = r"(\d+(?:[_,]\d{3})*)\s*(?:/|per)\s*(\d+(?:\.\d+)?)?\s*([a-z]+)"
    found = re.fullmatch(pattern, value.strip().lower()) if isinstance(value, str) else None
    if found and (unit := UNITS.get(found[3])):
        count, span = int(re.sub("[_,]", "", found[1])), float(found[2] or 1) * unit
        if 0 < count < 2**31 and 0.001 <= span <= 366 * 86400:
            return count, span
    raise ValueError(
        "must be a number above 0 per second, minute, hour or day, such as '100/minute' or '5/10s'"
    )


def _nonzero_seconds(value: object) -> float:
    if seconds(value) == 0:
        raise ValueError("must be above 0. Leave the option out to turn it off")
    return seconds(value)


UNITS = {
    word: length
    for words, length in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hour hours": 3600,
        "d day days": 86400,
    }.items()
    for word in words.split()
}

_RULES: dict[str, Callable[[Any], object]] = {
    "name": _name,
    "queue": queue_name,
    "connection": _name,
    "keep": _keep,
    "priority": lambda value: _whole(value, -100, 100, "must be a whole number from -100 to 100"),
    "max_attempts": _max_attempts,
    "timeout": _positive_seconds,
    "soft_timeout": _positive_seconds,
    "expires": _expiry,
    "middleware": _middleware,
    "backoff": _backoff,
    "retry_for": _positive_seconds,
    "fail_on": _exceptions,
    "on_failure": _bound_or_job,
    "unique": lambda value: value if isinstance(value, bool) else _template(value),
    "unique_until": _until,
    "debounce": _nonzero_seconds,
    "group": _template,
    "concurrency": lambda value: _whole(value, 1, 2**31, "must be a whole number of at least 1"),
    "rate": _rate,
    "ordered": _flag,
    "throttle_errors": _rate,
    "cron": cron.expression,
    "every": _interval,
    "overlap": _overlap,
    "timezone": cron.zone_name,
    "keep_result": _nonzero_seconds,
    "history": _history,
    "delay": seconds,
    "at": moment,
    "transaction": lambda value: value,
    "after_commit": _flag,
    "metadata": metadata.checked,
}
