"""A handler's return value, for a job that keeps its result or passes it to the next step."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from queuekit.jobs import values
from queuekit.jobs.annotations import Annotation
from queuekit.jobs.codec import UNANNOTATED, Codec
from queuekit.jobs.decorators import parameters_of
from queuekit.jobs.running import current_connection
from queuekit.jobs.sizes import Meter
from queuekit.jobs.tags import Tag
from queuekit.settings.connections import configuration


class Returned:
    """Encodes and decodes a return value, which is stored as JSON and a note.

    If there is a value, the note is its type tag, or empty if it needs none. A reader that ignores
    the note gets plain JSON data. If there is no value, the note says why.
    """

    def __init__(self, type_: Any) -> None:
        self._codec = Codec(type_)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Returned":
        parameters = parameters_of(function)
        return cls(Annotation(parameters.returns, parameters.scope).type)

    @property
    def may_be_none(self) -> bool:
        """Whether the function has no return annotation, or one that says None."""
        return self._codec.type in (Any, None, type(None))

    def encode(self, value: Any, always_tag: bool = False) -> tuple[bytes, str]:
        """Return the value's JSON and its note.

        `always_tag` is for a value that will be rebuilt without this handler's annotation.
        """
        limit = configuration().connection(current_connection()).max_payload
        try:
            return self._encode(value, limit, always_tag)
        except (RecursionError, values.TooDeep):
            reason = f"it is nested deeper than {values.DEEPEST}"
        except Exception as error:
            reason = ascii(str(error))[1:-1][:300]
        return b"", f"its result cannot be kept: {reason}"

    def _encode(self, value: Any, limit: int, always_tag: bool) -> tuple[bytes, str]:
        meter = Meter(limit + 2)
        if (least := meter.measure([value]) - 2) > limit:
            raise ValueError(f"it takes at least {least:,} bytes, over QUEUE_MAX_PAYLOAD_BYTES")
        if not meter.has_dict_subclass and (meter.is_plain or not always_tag):
            with suppress(TypeError):  # A dict may have keys that need a tag.
                encoded = values.encode(value)
                if len(encoded) <= limit and not values.difference(value, self.decode(encoded)):
                    return encoded, ""
        encoded, tag = self._codec.encode(value, always_tag)
        note = msgspec.json.encode(tag).decode() if tag else ""
        if (size := len(encoded) + len(note)) > limit:
            raise ValueError(f"it takes {size:,} bytes, over QUEUE_MAX_PAYLOAD_BYTES")
        if "not JSON" in (change := values.difference(value, self.decode(encoded, note))):
            raise ValueError(change)
        return encoded, note

    def decode(self, encoded: bytes, note: str = "") -> Any:
        """Rebuild the value as the annotated type or, if that fails, without the annotation."""
        tag: Tag = msgspec.json.decode(note, type=Tag) if note else None
        for codec in (self._codec, UNANNOTATED):
            try:
                return codec.decode(encoded, tag)
            except (TypeError, ValueError, msgspec.DecodeError):
                continue
        return msgspec.json.decode(encoded)
