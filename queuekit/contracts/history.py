"""The history of finished jobs, as a store sees it: blocks that the core has packed."""

from msgspec import Struct

BLOCK_OVERHEAD = 200
"""The bytes that a block counts for besides its summary and data, for the store's own indexes."""


class Block(Struct, gc=False):
    """The records of some jobs of one queue."""

    key: str
    """32 hex digits that no other block in the store has. Newer blocks have greater keys."""
    first_id: str
    last_id: str
    """The least and the greatest of its jobs' ids, compared byte by byte."""
    summary: bytes
    """Up to 16 KiB, opaque to the store. It lets the core skip a block without reading `data`."""
    data: bytes
    """Up to `BATCH_BYTES`, opaque to the store."""

    @property
    def size(self) -> int:
        return len(self.summary) + len(self.data) + BLOCK_OVERHEAD


class BlockEntry(Struct, gc=False):
    """A stored block without its data."""

    queue: str
    key: str
    first_id: str
    last_id: str
    summary: bytes
    size: int


class HistorySize(Struct):
    bytes: int = 0
    """The sum of all blocks' `size`."""
    oldest_key: str = ""
    """Empty if there is no block."""
