"""What a job with `keep_result`, or a batch, leaves behind."""

from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from queuekit.contracts import Result, Results
from queuekit.lifecycle.details import Details

EndState = Literal["succeeded", "failed", "cancelled", "expired"]


class Value(NamedTuple):
    """A handler's return value, as `jobs.returned` encodes it."""

    json: bytes
    note: str = ""
    """The value's type tag, if it needs one. If `json` is empty, this says why it is missing."""


class Kept(Struct, array_like=True, omit_defaults=True, gc=False):
    name: str
    queue: str
    state: EndState
    value: Value
    details: Details | None = None

    def as_result(self, id: str, seconds: float) -> Result:
        return Result(id, msgspec.msgpack.encode(self), seconds)


_decode = msgspec.msgpack.Decoder(Kept).decode


def decode(value: bytes) -> Kept | None:
    """Decode a stored result. Return None for a marker, which has no content (see `once`)."""
    if not value:
        return None
    try:
        return _decode(value)
    except msgspec.DecodeError as error:
        return Kept("The job", "", "succeeded", Value(b"", f"its result is corrupt: {error}"))


def without_details(result: Result) -> Result:
    if (kept := decode(result.value)) is None or kept.details is None:
        return result
    return msgspec.structs.replace(kept, details=None).as_result(result.id, result.seconds)


def read(store: Results, id: str, queue: str | None = None) -> Kept | None:
    """Read a job's result, from one queue or from all.

    A job that has changed queues can have a result in each. Any other end is then preferred to a
    failure, because only a failed job can run again.
    """
    found = [kept for each in store.read_results([id], queue) if (kept := decode(each.value))]
    return min(found, key=lambda kept: kept.state == "failed", default=None)
