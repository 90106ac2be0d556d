"""The outcomes that jobs with `keep_result` leave behind."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from queuekit.contracts import Records, Write

Fate = Literal["succeeded", "failed", "cancelled"]
_KIND = "result"


class Result(Struct, array_like=True, gc=False):
    name: str
    queue: str
    fate: Fate
    value: bytes = b""
    """JSON. If it is empty, `error` says why."""
    error: str = ""


_decode = msgspec.msgpack.Decoder(Result).decode


def read(store: Records, ids: Sequence[str]) -> dict[str, Result]:
    return {id: _decode(record.value) for id, record in store.read_records(_KIND, ids).items()}


def write(id: str, result: Result, seconds: float) -> Write:
    return Write(_KIND, id, msgspec.msgpack.encode(result), seconds)
