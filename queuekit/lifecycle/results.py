"""The outcomes that jobs with `keep_result` leave behind."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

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
    kept_for: float = 0


_decode = msgspec.msgpack.Decoder(Result).decode


def read(store: Records, ids: Sequence[str]) -> dict[str, Result]:
    return {id: _decode(record.value) for id, record in store.read_records(_KIND, ids).items()}


def write(id: str, result: Result, seconds: float) -> Write:
    return Write(_KIND, id, msgspec.msgpack.encode(replace(result, kept_for=seconds)), seconds)


def without_value(refused: Write, reason: str) -> Write:
    """What to write in place of a result that the store does not take."""
    error = f"its result cannot be kept: {reason.rstrip('.')}"
    result = replace(_decode(refused.value), value=b"", error=error)
    return write(refused.key, result, result.kept_for)


def copies(source: Records, destination: Records) -> list[Write]:
    """Those that the destination lacks, or knows only as failures, for the time they have left."""
    known = destination.read_records(_KIND)
    writes = []
    for id, record in source.read_records(_KIND).items():
        result = _decode(record.value)
        had_failed = id in known and _decode(known[id].value).fate == "failed"
        retried = had_failed and result.fate != "failed"
        if (id not in known or retried) and (left := result.kept_for - record.age) > 0.001:
            writes.append(write(id, result, left))
    return writes
