"""A job's metadata: small JSON values that travel beside its arguments, such as a request's id."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

MOST_BYTES = 8192
_DEEPEST = 8
_TOO_LARGE = f"must take at most {MOST_BYTES:,} bytes as JSON. Pass larger data as an argument"


def checked(given: object) -> dict[str, Any]:
    """Return a copy as plain JSON data, or raise `ValueError` with the rule that it breaks."""
    if not isinstance(given, Mapping):
        raise ValueError('must be a mapping, such as {"tenant": 7}')
    room = MOST_BYTES  # Each value takes a byte at least, which bounds the work on any input.

    def copy(value: Any, key: object, depth: int) -> Any:
        nonlocal room
        if (room := room - 1) < 0:
            raise ValueError(_TOO_LARGE)
        if depth > _DEEPEST:
            raise ValueError(f"is nested deeper than {_DEEPEST} under {key!r}. Flatten it")
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            room -= len(value)
            return str.__str__(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if isinstance(value, list):
            return [copy(each, key, depth + 1) for each in value]
        if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
            return {
                copy(name, name, depth): copy(each, key if depth else name, depth + 1)
                for name, each in value.items()
            }
        if isinstance(value, Mapping):
            raise ValueError("must have only strings as keys")
        raise ValueError(
            f"has a {type(value).__name__} under {key!r} that is not plain JSON. Convert it, as "
            "with str()"
        )

    plain: dict[str, Any] = copy(given, None, 0)
    try:
        size = len(msgspec.json.encode(plain))
    except UnicodeError:
        raise ValueError("has text that is not valid Unicode") from None
    if size > MOST_BYTES:
        raise ValueError(_TOO_LARGE)
    return plain
