"""Small values by kind and key."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import UNSET

from queuekit.contracts import Page, Record, Write
from queuekit.memory.paging import page


class _Kept(NamedTuple):
    value: bytes
    written: float
    end: float


class Records:
    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, _Kept]] = {}
        self._first_end = math.inf
        """No record expires before this time."""

    def write(self, writes: Sequence[Write], now: float) -> bool:
        if self._first_end <= now:
            self._remove_expired(now)
        for write in writes:
            kept = self._kinds.get(write.kind, {}).get(write.key)
            if write.expect not in (UNSET, kept.value if kept else None):
                return False
        for write in writes:
            end = math.inf if write.seconds is None else now + write.seconds
            self._kinds.setdefault(write.kind, {})[write.key] = _Kept(write.value, now, end)
            self._first_end = min(self._first_end, end)
        return True

    def read(self, kind: str, keys: Sequence[str] | None, now: float) -> dict[str, Record]:
        records = self._kinds.get(kind, {})
        return {
            key: Record(kept.value, now - kept.written)
            for key in (records if keys is None else keys)
            if (kept := records.get(key)) and now < kept.end
        }

    def scan(self, kind: str, cursor: str, now: float) -> Page[tuple[str, Record]]:
        items = self.read(kind, None, now).items()
        return page(items, cursor, key=lambda item: [item[0]], size=lambda item: len(item[1].value))

    def _remove_expired(self, now: float) -> None:
        self._kinds = {
            kind: live
            for kind, records in self._kinds.items()
            if (live := {key: kept for key, kept in records.items() if now < kept.end})
        }
        ends = (kept.end for records in self._kinds.values() for kept in records.values())
        self._first_end = min(ends, default=math.inf)
