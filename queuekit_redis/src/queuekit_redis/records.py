"""The small values that the core keeps beside the jobs."""

from collections.abc import Sequence
from typing import Any

from msgspec import UNSET

from queuekit.contracts import BATCH_BYTES, FORMAT, Page, Record, Write
from queuekit_redis import cursors
from queuekit_redis.encoding import micros
from queuekit_redis.keys import SHARED
from queuekit_redis.store import Store
from queuekit_redis.transport import Argument


def write(store: Store, writes: Sequence[Write]) -> bool:
    args: list[Argument] = []
    for each in writes:
        lifetime = "" if each.seconds is None else micros(each.seconds)
        expect = b"" if each.expect is UNSET else b"-" if each.expect is None else b"="
        args += each.kind, each.key, each.value, lifetime, expect + (each.expect or b"")
    return bool(store.run("write_records", SHARED, FORMAT, *args))


def read(store: Store, kind: str, keys: Sequence[str] | None) -> dict[str, Record]:
    if keys is not None and not keys:
        return {}
    return dict(_records(store.run("read_records", SHARED, kind, *keys or ())))


def scan(store: Store, kind: str, cursor: str) -> Page[tuple[str, Record]]:
    step = cursors.read(cursor, cursors.Digits, "0")
    following, found = store.run("scan_records", SHARED, kind, step, BATCH_BYTES)
    return Page(_records(found), None if following == b"0" else cursors.write(following.decode()))


def _records(found: list[Any]) -> list[tuple[str, Record]]:
    return [(key.decode(), Record(value, age / 1e6)) for key, value, age in found]
