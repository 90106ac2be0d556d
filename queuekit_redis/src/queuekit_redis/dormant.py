"""What is known about a queue that has no jobs, and is off the list, but has history or results."""

from typing import Any

import msgspec
from msgspec import Struct

_SAMPLE = 200
"""With more blocks or results than this, a queue's range of ids is taken to hold every id."""

Range = tuple[str, str]
"""The least and the greatest of some ids."""


class Dormant(Struct, array_like=True, gc=False):
    """It stays true, because a queue is listed again before anything is added to it."""

    history_bytes: int
    oldest_key: str
    newest_key: str
    history_ids: Range | None
    result_ids: Range | None
    first_expiry: int
    """When the first of its results expires, in microseconds on the server's clock."""


read_dormant = msgspec.json.Decoder(Dormant).decode


def summary(reply: list[Any]) -> bytes:
    """From the reply of mark_unlisted.lua. It is empty if the queue holds nothing at all."""
    size, entries, last, result_ids, first_expiry = reply
    if not (entries or result_ids):
        return b""
    oldest, newest = (entry.partition(b" ")[0].decode() for entry in (*entries[:1], last, last)[:2])
    block_ids = [id for entry in entries for id in entry.split(b" ")[2:]]
    ranges = _range(block_ids, len(entries)), _range(result_ids, len(result_ids))
    return msgspec.json.encode(Dormant(size, oldest, newest, *ranges, first_expiry))


def _range(ids: list[bytes], sampled: int) -> Range | None:
    """Ids are compared here, because Lua would compare them by the server's locale."""
    if sampled > _SAMPLE:
        return "", "~"
    return (min(ids).decode(), max(ids).decode()) if ids else None
