"""Checks the arguments of a dispatch, and explains why one is refused."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, ValidationError

from queuekit.errors import InvalidJob
from queuekit.jobs import payloads, values
from queuekit.jobs.codec import UNANNOTATED, Codec
from queuekit.jobs.sizes import Meter
from queuekit.jobs.tags import Tag

_SCALARS = frozenset({int, str, float, bool, type(None)})
_ONLY_SCALARS = Meter(0)
"""The result for arguments that are all scalars, which need not be measured."""


def measure(job: str, named: dict[str, Any], limit: int) -> Meter:
    """Refuses arguments that are too large or too deep, before anything tries to encode them."""
    if _SCALARS.issuperset(map(type, named.values())):
        return _ONLY_SCALARS
    meter = Meter(limit)
    try:
        if meter.measure(named.values()) <= limit:
            return meter
    except Exception:  # Measuring each alone tells which one it was.
        pass
    sizes = {}
    for name, value in named.items():
        try:
            sizes[name] = Meter(limit).measure([value])
        except Exception as error:
            raise InvalidJob(f"{job}: argument {name!r} {explain(error, value)}") from None
    largest = max(sizes, key=sizes.__getitem__)
    raise payloads.too_large(job, f"at least {sum(sizes.values()):,}", largest, limit)


def problem(
    value: Any,
    codec: Codec,
    encoded: Raw,
    tag: Tag,
    remedy: str = "Annotate it with its type, or pass plain JSON data.",
) -> str:
    """Return why the value would not reach the handler unchanged, or "" if it would."""
    try:
        values.refuse_row(value)
        change = values.difference(value, codec.decode(encoded, tag))
    except Exception as error:
        return explain(error, value)
    if "not JSON" in change:
        return f"cannot be stored: {change}. Pass None or a string."
    return change and f"would change: {change}. {remedy}"


def explain(error: Exception, value: Any) -> str:
    """What to tell the caller of an error that came from encoding or decoding this value."""
    if isinstance(error, RecursionError | values.TooDeep):
        return f"is nested deeper than {values.DEEPEST}, or contains itself. Flatten it."
    if not isinstance(error, ValidationError):
        return f"cannot be stored: {error}. Pass plain data, such as an id to load it by."
    reason = str(error).partition("\n")[0]
    if "`null`" in reason and isinstance(value, float):
        return f"is {value}, which is not JSON. Pass None or a string."
    return f"does not fit its annotation: {reason}. Convert it, or change the annotation."


def encode_by_name(job: str, arguments: Mapping[str, Any], limit: int) -> bytes:
    """The payload for a job whose signature is not known, which takes only plain JSON data."""
    named = dict(arguments)
    if not all(isinstance(name, str) for name in named) or payloads.NOTES_KEY in named:
        raise InvalidJob(f"{job}: the arguments must be named by strings, after its parameters.")
    measure(job, named, limit)
    with suppress(TypeError, ValueError, msgspec.DecodeError):
        payload = values.encode(named)
        payloads.check_size(job, payload, limit)
        arrived = UNANNOTATED.decode(payload)
        if not any(values.difference(value, arrived[name]) for name, value in named.items()):
            return payload
    for name, value in named.items():
        try:
            found = problem(value, UNANNOTATED, Raw(values.encode(value)), None, "Pass JSON data.")
        except Exception as error:
            found = explain(error, value)
        if found:
            raise InvalidJob(f"{job}: argument {name!r} {found}")
    raise InvalidJob(f"{job}: the names of the arguments must be valid Unicode.")
