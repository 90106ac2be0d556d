"""The blocks of history that settlements have written."""

from collections.abc import Sequence
from heapq import nlargest

from queuekit.contracts import Block, BlockEntry, HistorySize


class History:
    def __init__(self) -> None:
        self._entries: dict[str, BlockEntry] = {}
        self._data: dict[str, bytes] = {}
        self._bytes = 0

    def add(self, queue: str, block: Block) -> None:
        ids = block.first_id, block.last_id
        self._entries[block.key] = BlockEntry(queue, block.key, *ids, block.summary, block.size)
        self._data[block.key] = block.data
        self._bytes += block.size

    def newest(self, limit: int, before: str, id: str, queue: str | None) -> list[BlockEntry]:
        matching = (
            entry
            for entry in self._entries.values()
            if (not before or entry.key < before)
            and (not id or entry.first_id <= id <= entry.last_id)
            and queue in (None, entry.queue)
        )
        return nlargest(limit, matching, key=lambda entry: entry.key)

    def read(self, blocks: Sequence[BlockEntry]) -> dict[str, bytes]:
        return {each.key: self._data[each.key] for each in blocks if each.key in self._data}

    def replace(self, queue: str, keys: Sequence[str], block: Block | None) -> bool:
        if not all(key in self._entries and self._entries[key].queue == queue for key in keys):
            return False
        for key in set(keys):
            self._delete(key)
        if block:
            self.add(queue, block)
        return True

    def trim(self, before: str, most_bytes: int) -> None:
        for key in sorted(self._entries):
            if key >= before and self._bytes <= most_bytes:
                break
            self._delete(key)

    def size(self) -> HistorySize:
        return HistorySize(self._bytes, min(self._entries, default=""))

    def _delete(self, key: str) -> None:
        self._bytes -= self._entries.pop(key).size
        del self._data[key]
