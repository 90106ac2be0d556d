"""The layout of a payload: a JSON object with each argument under its parameter's name.

What JSON cannot express goes in the *notes*, under one more key that is present only when needed.
That key is not an identifier, so no parameter can have it. A worker that is too old to know it
defers the job, as it does for any unknown argument, and so never runs it with the wrong values.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from queuekit.errors import InvalidJob
from queuekit.jobs.tags import Tag

NOTES_KEY = "$call"


class Notes(Struct, omit_defaults=True, forbid_unknown_fields=True):
    types: dict[str, Tag] = {}
    """Tags for the arguments that their annotations cannot rebuild."""
    positional: int | None = None
    """How many of the named arguments were given by position, if a decorator can tell."""
    unannotated: list[str] = []
    """The arguments that a decorator has yet to convert, so that their annotations do not apply."""


_PREFIX = re.compile(rb'\{"\$call":\{"positional":\d+\},')
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_notes = msgspec.json.Decoder(Notes).decode


def join(arguments: Mapping[str, Raw], notes: Notes) -> bytes:
    """Build a payload. The notes go first, so a decoder that does not expect them fails fast."""
    return msgspec.json.encode(arguments if notes == Notes() else {NOTES_KEY: notes, **arguments})


@cache
def prefix(positional: int) -> bytes:
    """Return the start of a payload whose only note is this count of positional arguments."""
    return msgspec.json.encode({NOTES_KEY: Notes(positional=positional)})[:-1] + b","


def without_count(payload: bytes) -> bytes:
    """Takes the notes off a payload, if they are only those that `prefix` writes."""
    found = _PREFIX.match(payload)
    return b"{" + payload[found.end() :] if found else payload


def split(payload: bytes) -> tuple[dict[str, Raw], Notes]:
    """Return a payload's arguments, each still as JSON, and its notes."""
    arguments = _decode_members(payload)
    if NOTES_KEY not in arguments:
        return arguments, Notes()
    return arguments, _decode_notes(arguments.pop(NOTES_KEY))


def layout(payload: bytes) -> tuple[Any, ...]:
    """Return a key that is equal for payloads with the same notes and order of arguments."""
    members = _decode_members(payload)
    return (bytes(members.get(NOTES_KEY, b"")), *members)


def plain_arguments(payload: bytes) -> dict[str, Any]:
    """The arguments as JSON data, which is how people and code without the handler read them."""
    arguments = msgspec.json.decode(payload, type=dict[str, Any])
    arguments.pop(NOTES_KEY, None)
    return arguments


def select(names: Iterable[str], payloads: Iterable[bytes]) -> bytes:
    """A payload with these arguments and their types, each from the last payload that has it.

    A payload that cannot be read is skipped.
    """
    offered: dict[str, tuple[Raw, Tag]] = {}
    for payload in payloads:
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            arguments, notes = split(payload)
            offered |= {name: (raw, notes.types.get(name)) for name, raw in arguments.items()}
    chosen = {name: offered[name] for name in names if name in offered}
    return join(
        {name: raw for name, (raw, _) in chosen.items()},
        Notes({name: tag for name, (_, tag) in chosen.items() if tag}),
    )


def fill(payload: bytes, names: Iterable[str], value: bytes, tag: Tag) -> bytes:
    """Return the payload with `value` and its type tag in place of each named argument."""
    arguments, notes = split(payload)
    for name in names:
        arguments[name] = Raw(value)
        if tag:
            notes.types[name] = tag
    return join(arguments, notes)


def check_size(job: str, payload: bytes, limit: int) -> None:
    if len(payload) > limit:
        arguments = split(payload)[0]
        largest = max(arguments, key=lambda name: len(arguments[name]), default="")
        raise too_large(job, f"{len(payload):,}", largest, limit)


def too_large(job: str, size: str, largest: str, limit: int) -> InvalidJob:
    return InvalidJob(
        f"{job}: the arguments are too large. They take {size} bytes, over the limit of {limit:,}. "
        f"Store {largest!r} elsewhere and pass its key, or raise QUEUE_MAX_PAYLOAD_BYTES."
    )
