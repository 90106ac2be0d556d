"""Stores one value as JSON and rebuilds it, by its annotation and its type tag."""

from contextlib import suppress
from typing import Any

import msgspec

from queuekit.jobs import tags, values
from queuekit.jobs.tags import Tag


class Codec:
    def __init__(self, type_: Any) -> None:
        self.type = type_
        self._decode = msgspec.json.Decoder(type_, dec_hook=values.decode_other).decode

    def encode(self, value: Any, always_tag: bool = False) -> tuple[bytes, Tag]:
        """Return the value's JSON, and its type tag if the annotation alone cannot rebuild it."""
        plain, tag = tags.describe(value)
        encoded = values.encode(plain)
        if tag and not always_tag and self.type is not Any:
            with suppress(Exception):  # A class's own validation may need the restored values.
                untagged, tagged = self._decode(encoded), self.decode(encoded, tag)
                if tags.describe(untagged)[1] == tags.describe(tagged)[1]:
                    return encoded, None
        return encoded, tag

    def decode(self, encoded: bytes | msgspec.Raw, tag: Tag = None) -> Any:
        """Rebuild a value. If the tag contradicts the annotation, the annotation wins."""
        if tag:
            restored = tags.restore(msgspec.json.decode(encoded), tag)
            with suppress(msgspec.ValidationError):
                return values.convert(restored, self.type)
        return self._decode(encoded)


UNANNOTATED = Codec(Any)
