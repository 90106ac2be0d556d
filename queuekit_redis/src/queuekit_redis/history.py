"""The blocks of history. Each main queue has an index of its own, and this module merges them."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Block, BlockEntry, HistorySize
from queuekit.contracts.queues import main_queue
from queuekit_redis.dormant import Dormant
from queuekit_redis.store import Store

_INDEX_PAGE = 4000
"""The most index entries that one call reads."""
_TRIM_PAGE = 100
"""The blocks of one queue that one call deletes. Each may take a megabyte."""
_TRIES = 3


class _Indexed(NamedTuple):
    """A block in a queue's index. These sort by key."""

    entry: bytes
    """See history.lua."""
    queue: str

    @property
    def key(self) -> str:
        return self.entry.partition(b" ")[0].decode()

    @property
    def size(self) -> int:
        return int(self.entry.split(b" ")[1])

    def with_summary(self, summary: bytes) -> BlockEntry:
        key, size, first_id, last_id = self.entry.decode().split(" ")
        return BlockEntry(self.queue, key, first_id, last_id, summary, int(size))


def encoded(block: Block) -> tuple[bytes, bytes, bytes]:
    """A block's index entry, summary and data."""
    entry = f"{block.key} {block.size} {block.first_id} {block.last_id}"
    return entry.encode(), block.summary, block.data


def newest(store: Store, limit: int, before: str, id: str, queue: str | None) -> list[BlockEntry]:
    # The index and the summaries are read in separate calls. If a block goes in between, its jobs
    # may have moved to another, so the index is read again.
    for _ in range(_TRIES):
        chosen = list(islice(_newest_first(store, limit, before, id, queue), limit))
        summaries = _read(store, "summary", ((each.queue, each.entry) for each in chosen))
        if len(summaries) == len(chosen):
            break
    found = [each.with_summary(summaries[each.entry]) for each in chosen if each.entry in summaries]
    if len(found) < len(chosen) == limit:
        # A short page would be taken for the end of the history.
        found += newest(store, limit - len(found), chosen[-1].key, id, queue)
    return found


def read(store: Store, blocks: Sequence[BlockEntry]) -> dict[str, bytes]:
    found = _read(store, "data", ((block.queue, block.key.encode()) for block in blocks))
    return {key.decode(): data for key, data in found.items()}


def size(store: Store) -> HistorySize:
    pages, _ = store.on_main_queues("history_index", (1, "oldest"))
    dormant = _dormant(store, pages).values()
    keys = [text.partition(b" ")[0].decode() for _, text in pages.values() if text]
    total = sum(size for size, _ in pages.values()) + sum(each.history_bytes for each in dormant)
    return HistorySize(total, min((*keys, *(each.oldest_key for each in dormant)), default=""))


def trim(store: Store, before: str, most_bytes: int) -> HistorySize:
    left, args = size(store), (_TRIM_PAGE, "oldest")
    while left.bytes and (left.bytes > most_bytes or left.oldest_key < before):
        pages, _ = store.on_main_queues("history_index", args)
        dormant = _dormant(store, pages)
        oldest = heapq.nsmallest(_TRIM_PAGE + 1, dormant, key=lambda q: dormant[q].oldest_key)
        pages |= store.on_queues("history_index", oldest[:_TRIM_PAGE], *args)
        unread = dormant[oldest[-1]].oldest_key if len(oldest) > _TRIM_PAGE else None
        # Other workers trim too, so the excess is measured after the pages have been read.
        dropped = _drop_oldest(store, pages, before, size(store).bytes - most_bytes, unread)
        left = size(store)
        if not dropped:
            break
    return left


def free(store: Store, queues: Sequence[str], wanted_bytes: int) -> int:
    """Delete the oldest blocks of these main queues, and return how many bytes they took."""
    freed = 0
    while freed < wanted_bytes:
        pages = store.on_queues("history_index", queues, _TRIM_PAGE, "oldest")
        if not (dropped := _drop_oldest(store, pages, "", wanted_bytes - freed)):
            break
        freed += dropped
    return freed


def _dormant(store: Store, listed: Container[str]) -> dict[str, Dormant]:
    return {q: each for q, each in store.dormant().items() if each.history_ids and q not in listed}


def _drop_oldest(
    store: Store, pages: dict[str, Any], before: str, excess: int, unread: str | None = None
) -> int:
    """Delete the blocks in these pages that are too old, or are in the oldest `excess` bytes.

    `unread` is the oldest key of the queues that have no page here.
    """
    indexes = [
        [_Indexed(entry, q) for entry in text.splitlines()] for q, (_, text) in pages.items()
    ]
    # A full page may be followed by blocks that are older than the rest of the other pages.
    last_known = min((index[-1] for index in indexes if len(index) == _TRIM_PAGE), default=None)
    doomed, dropped = defaultdict(list), 0
    for block in heapq.merge(*indexes):
        if (dropped >= excess and block.key >= before) or (unread and block.key > unread):
            break
        doomed[block.queue].append(block.entry)
        dropped += block.size
        if block == last_known:
            break
    store.run_listed([("drop_history", queue, entries) for queue, entries in doomed.items()])
    return dropped


def _newest_first(
    store: Store, limit: int, before: str, id: str, queue: str | None
) -> Iterator[_Indexed]:
    count = _INDEX_PAGE if id else min(limit, _INDEX_PAGE)
    args = count, "newest", before
    if queue is None:
        pages, _ = store.on_main_queues("history_index", args)
        pages |= store.on_queues(
            "history_index", _worth_reading(store, pages, limit, before, id), *args
        )
    else:
        pages = {main_queue(queue): store.run("history_index", queue, *args)}

    def index(queue: str, text: bytes) -> Iterator[_Indexed]:
        while entries := text.splitlines():
            for entry in _including(entries, id.encode()) if id else entries:
                yield _Indexed(entry, queue)
            if len(entries) < count:
                return
            _, text = store.run("history_index", queue, count, "newest", entries[-1].split()[0])

    return heapq.merge(*(index(name, text) for name, (_, text) in pages.items()), reverse=True)


def _worth_reading(
    store: Store, listed: Container[str], limit: int, before: str, id: str
) -> list[str]:
    """The dormant queues that may have one of the blocks that are asked for."""
    before = before or "~"
    found = [
        (each.newest_key, queue)
        for queue, each in store.dormant().items()
        if (ids := each.history_ids) and (not id or ids[0] <= id <= ids[1])
        if each.oldest_key < before and queue not in listed
    ]
    # Unless an id narrows it, a queue's newest block is sure to count if it comes before `before`.
    sure = [] if id else [each for each in found if each[0] < before]
    unsure = [each for each in found if id or each[0] >= before]
    return [queue for _, queue in (*unsure, *heapq.nlargest(limit, sure))]


def _including(entries: list[bytes], id: bytes) -> list[bytes]:
    """Ids are compared here, because Lua would compare them by the server's locale."""
    return [each for each in entries if (words := each.split(b" "))[2] <= id <= words[3]]


def _read(store: Store, part: str, wanted: Iterable[tuple[str, bytes]]) -> dict[bytes, bytes]:
    """One part of each block that is still stored, by the name that read_history.lua takes."""
    by_queue = defaultdict(list)
    found: dict[bytes, bytes] = {}
    for queue, name in wanted:
        by_queue[queue].append(name)
    for queue, names in by_queue.items():
        while names:
            values = store.run("read_history", queue, part, BATCH_BYTES, *names[:BATCH_JOBS])
            found |= {
                n: value for n, value in zip(names, values, strict=False) if value is not None
            }
            del names[: len(values)]
    return found
