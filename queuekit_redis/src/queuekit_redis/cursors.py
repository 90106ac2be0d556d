"""The cursor of a scan, as text with which any process can go on."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated, TypeVar

import msgspec

from queuekit.errors import QueueError

T = TypeVar("T")

Digits = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,20}\Z")]
"""A cursor of Redis's own."""


def write(position: object) -> str:
    return urlsafe_b64encode(msgspec.json.encode(position)).decode()


def read(cursor: str, type: type[T], start: T) -> T:
    try:
        return msgspec.json.decode(urlsafe_b64decode(cursor), type=type) if cursor else start
    except (ValueError, msgspec.DecodeError):
        raise QueueError(
            f"{cursor[:40]!r} is not a cursor of this scan. Start it again without one."
        ) from None
