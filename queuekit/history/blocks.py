"""The layout of a block: its jobs' records as columns, and a summary by which readers skip it.

A supervisor packs some hundred thousand jobs a second, so every step works on a whole column.

A block's key starts with the time at which its newest job finished. A block that replaces others
gets a new key, so the data under a key never changes.
"""

import os
import struct
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from queuekit.contracts import Block, BlockEntry
from queuekit.contracts.retry import Attempt
from queuekit.history.finished import FinishedState

MICROSECONDS = 1_000_000
LONGEST_SPAN = 3600 * MICROSECONDS
"""No job finished longer than this before the time in its block's key."""

_FEW = 16
"""The columns of fewer jobs than this are not worth rearranging."""
_SUMMARY = struct.Struct("<q")


class Damaged(Exception):
    """A block's bytes are not those that were written."""


class Kind(Struct, array_like=True, frozen=True, gc=False):
    """What many jobs of a block have in common."""

    name: str
    state: FinishedState
    worker: str
    returned: bool
    """Whether the handler ran to its end. If not, the job's `started` and `seconds` are 0."""


class Columns(Struct):
    """The records of some jobs, with an entry for each job in each list."""

    ids: list[str] = []
    kinds: list[Kind] = []
    finished: list[int] = []
    """In microseconds since the epoch."""
    started: list[float] = []
    seconds: list[float] = []
    arguments: list[bytes] = []
    """Each is a JSON object on one line, or `null` if nothing is known of them."""
    attempts: dict[int, tuple[Attempt, ...]] = {}
    """The runs that did not return, by the index of the job. Most jobs have none."""


class _Data(Struct, array_like=True):
    count: int
    kinds: list[Kind]
    ids: list[bytes] | str
    kind_numbers: list[bytes]
    finished: list[bytes]
    started: list[bytes]
    seconds: list[bytes]
    arguments: bytes
    attempts: bytes


_decode_data = msgspec.msgpack.Decoder(_Data).decode
_decode_attempts = msgspec.msgpack.Decoder(dict[int, tuple[Attempt, ...]]).decode


def key_at(microseconds: int) -> str:
    """Less than the key of every block from that time on."""
    return f"{max(microseconds, 0):016x}{0:016x}"


def key_time(key: str) -> int:
    return int(key[:16], 16)


def write(columns: Columns, at: int = 0) -> Block:
    """`at` is the time for its key, if that is to be later than when its newest job finished."""
    ids, kinds, finished = columns.ids, columns.kinds, columns.finished
    count = len(ids)
    if kinds.count(kinds[0]) == count:
        table, kind_numbers = kinds[:1], _constant("H", 0)
    else:
        numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
        table, kind_numbers = list(numbers), _pack("H", list(map(numbers.__getitem__, kinds)))
    at_once = finished.count(finished[0]) == count
    oldest, newest = (finished[0], finished[0]) if at_once else (min(finished), max(finished))
    data = _Data(
        count,
        table,
        _pack_ids(ids),
        kind_numbers,
        _constant("q", newest) if at_once else _pack("q", finished),
        _pack("d", columns.started),
        _pack("f", columns.seconds),
        zlib.compress(b"\n".join(columns.arguments), 1),
        zlib.compress(msgspec.msgpack.encode(columns.attempts), 1) if columns.attempts else b"",
    )
    in_order = sorted(ids)  # They mostly are already, which makes this quicker than min and max.
    return Block(
        f"{max(newest, at):016x}{os.urandom(8).hex()}",
        in_order[0],
        in_order[-1],
        _with_checksum(_SUMMARY.pack(oldest) + fingerprints(ids)),
        _with_checksum(msgspec.msgpack.encode(data)),
    )


class Summary(NamedTuple):
    oldest: int
    """When the first of the block's jobs finished."""
    fingerprints: bytes
    """Two bytes of a hash of each id."""

    @classmethod
    def read(cls, summary: bytes) -> "Summary | None":
        """None if it is damaged, in which case only the block's data can tell what it holds."""
        try:
            body = _checked(summary)
        except Damaged:
            return None
        return cls(_SUMMARY.unpack_from(body)[0], body[_SUMMARY.size :])

    @property
    def jobs(self) -> int:
        return len(self.fingerprints) // 2

    def has(self, fingerprint: bytes) -> bool:
        at = -1
        while (at := self.fingerprints.find(fingerprint, at + 1)) >= 0:
            if at % 2 == 0:
                return True
        return False


def is_small(entry: BlockEntry) -> bool:
    """Whether workers merge it with its neighbours."""
    summary = Summary.read(entry.summary)
    return bool(summary and summary.jobs < 1000 and entry.size < 1 << 16)


class Reader:
    """Unpacks each column of a block when it is first asked for. Raises `Damaged`."""

    def __init__(self, data: bytes) -> None:
        try:
            self._data = _decode_data(_checked(data))
        except msgspec.DecodeError as error:
            raise Damaged(f"this release cannot read its layout: {error}") from None
        self.count = self._data.count
        self.distinct_kinds = self._data.kinds

    @cached_property
    def ids(self) -> list[str]:
        packed = self._data.ids
        text = packed if isinstance(packed, str) else _join(packed, self.count).hex(" ", 16)
        return text.split(" ")

    @cached_property
    def kinds(self) -> list[Kind]:
        return list(map(self._data.kinds.__getitem__, self._unpack("H", self._data.kind_numbers)))

    @cached_property
    def finished(self) -> Sequence[int]:
        return self._unpack("q", self._data.finished)

    @cached_property
    def started(self) -> Sequence[float]:
        return self._unpack("d", self._data.started)

    @cached_property
    def seconds(self) -> Sequence[float]:
        return self._unpack("f", self._data.seconds)

    @cached_property
    def argument_text(self) -> bytes:
        """The arguments of all the jobs, a line for each."""
        return zlib.decompress(self._data.arguments)

    @cached_property
    def arguments(self) -> list[bytes]:
        return self.argument_text.split(b"\n")

    @cached_property
    def attempts(self) -> dict[int, tuple[Attempt, ...]]:
        packed = self._data.attempts
        return _decode_attempts(zlib.decompress(packed)) if packed else {}

    def _unpack(self, code: str, planes: list[bytes]) -> Sequence[Any]:
        return struct.unpack(f"<{self.count}{code}", _join(planes, self.count))


def combine(blocks: Iterable[Reader], without: str = "") -> Columns:
    """The records of several blocks, apart from those with the id `without`."""
    whole = Columns()
    for block in blocks:
        whole.attempts |= {len(whole.ids) + at: each for at, each in block.attempts.items()}
        whole.ids += block.ids
        whole.kinds += block.kinds
        whole.finished += block.finished
        whole.started += block.started
        whole.seconds += block.seconds
        whole.arguments += block.arguments
    while without and without in whole.ids:
        gone = whole.ids.index(without)
        del whole.ids[gone], whole.kinds[gone], whole.finished[gone]
        del whole.started[gone], whole.seconds[gone], whole.arguments[gone]
        whole.attempts = {at - (at > gone): x for at, x in whole.attempts.items() if at != gone}
    return whole


def _pack(code: str, values: Sequence[float]) -> list[bytes]:
    return _split(struct.pack(f"<{len(values)}{code}", *values), len(values))


def _constant(code: str, value: int) -> list[bytes]:
    return [struct.pack(f"<{code}", value), b""]


def _split(data: bytes, count: int) -> list[bytes]:
    """Compress values of equal width by storing their first bytes, then their second, and so on.

    Ids and times that are close to each other share most bytes, and each shared one is stored
    once. The others are close to random, and zlib would spend most of its time on them in vain.
    """
    if count < _FEW:
        return [data]
    width = len(data) // count
    planes = (data[start::width] for start in range(width))
    return [plane[:1] if plane == plane[:1] * count else plane for plane in planes]


def _join(planes: list[bytes], count: int) -> bytes:
    """The inverse of `_split` and of `_constant`."""
    if len(planes) == 1:
        return planes[0]
    if not planes[1]:
        return planes[0] * count
    width = len(planes)
    data = bytearray(width * count)
    for start, plane in enumerate(planes):
        data[start::width] = plane * count if len(plane) == 1 else plane
    return bytes(data)


def _pack_ids(ids: list[str]) -> list[bytes] | str:
    """Ids that a dispatch made are 32 hex digits, and take half the room as bytes."""
    text = " ".join(ids)
    try:
        data = bytes.fromhex(text)
    except ValueError:
        return text
    is_exact = len(data) == 16 * len(ids) and data.hex(" ", 16) == text
    return _split(data, len(ids)) if is_exact else text


def fingerprints(ids: list[str]) -> bytes:
    hashes = struct.pack(f"<{len(ids)}I", *map(zlib.crc32, map(str.encode, ids)))
    return memoryview(hashes).cast("H")[::2].tobytes()


def _with_checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4) + body


def _checked(data: bytes) -> bytes:
    body = data[4:]
    if not body or zlib.crc32(body).to_bytes(4) != data[:4]:
        raise Damaged("its checksum is wrong")
    return body
