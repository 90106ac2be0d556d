"""Keeps the history within its bounds and quick to search, and erases single records."""

import logging
import time
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from queuekit.contracts import (
    BATCH_BYTES,
    BATCH_JOBS,
    Backend,
    Block,
    BlockEntry,
    History,
    HistorySize,
    Write,
)
from queuekit.contracts.history import BLOCK_OVERHEAD
from queuekit.history import blocks
from queuekit.history.blocks import LONGEST_SPAN, MICROSECONDS, Damaged, Reader, Summary
from queuekit.history.finished import Finished, Packer
from queuekit.history.reading import HistoryReader, describe_damage
from queuekit.settings.history import HistorySettings

log = logging.getLogger("queuekit")

FILLED = 0.9
"""The share of its room that the history is trimmed to. The rest takes what is written until the
next trim."""
TRIM_AFTER = 0.02
"""The share of that room which one process writes before it trims."""
MERGE_EVERY = 5.0
_SWEEP_EVERY = 300.0
_SETTLED = 2.0
"""Seconds before a block is merged. By then the writes that began before it have arrived."""
_MOST_JOBS_A_ROUND = 30_000
"""A round merges about this many jobs at most. Under full load, blocks are large enough anyway."""
_MERGED_JOBS, _MERGED_BYTES = 2000, 1 << 18
_RECORD = "upkeep", "history"


class _Progress(Struct):
    """All the workers of a store share it, and take turns. Times are in seconds."""

    began: float = 0
    """When the latest round began."""
    merged_to: float = 0
    """The blocks up to this time have been merged with those of the same round."""
    swept_to: float = 0
    """Those up to this time have also been merged with the results of earlier rounds."""


class WithoutWorker:
    """Does the upkeep of a store in memory, which has no worker, as its records are written."""

    def __init__(self, store: Backend) -> None:
        self._store = store
        self._written, self._last_round = 0, 0.0

    def around(self, pack: Packer, settings: HistorySettings) -> Packer:
        def pack_and_tidy(endings: Sequence[Finished]) -> Block | None:
            block, now = pack(endings), time.time()
            self._written += block.size if block else 0
            is_due = abs(now - self._last_round) >= MERGE_EVERY
            if is_due or self._written >= settings.bytes * TRIM_AFTER:
                self._written = 0
                trim(self._store, settings, now)
            if is_due:
                self._last_round = now
                merge_if_due(self._store, settings, now)
                self._store.expire_results()
            return block

        return pack_and_tidy


def trim(store: History, settings: HistorySettings, now: float) -> HistorySize:
    if not settings.seconds:
        return store.trim_history("", 0)
    too_old = blocks.key_at(round((now - settings.seconds) * MICROSECONDS))
    return store.trim_history(too_old, int(settings.bytes * FILLED))


def merge_if_due(store: Backend, settings: HistorySettings, now: float) -> bool:
    """Do one round of merging, unless a worker has just done one. True if more is left to do."""
    kind, key = _RECORD
    record = store.read_records(kind, [key]).get(key)
    try:
        progress = msgspec.json.decode(record.value if record else b"{}", type=_Progress)
    except msgspec.DecodeError:
        progress = _Progress()
    newest = store.list_history(1)
    if not newest or blocks.key_time(newest[0].key) < progress.swept_to * MICROSECONDS:
        return False
    if record and record.age < MERGE_EVERY:
        return blocks.key_time(newest[0].key) >= progress.merged_to * MICROSECONDS
    progress.began = now
    claim = msgspec.json.encode(progress)
    if not store.write_records([Write(kind, key, claim, None, record.value if record else None)]):
        return True
    # A merged block is deleted when its newest job is old enough, so its span must be short.
    span = min(LONGEST_SPAN / MICROSECONDS, max(settings.seconds / 100, 1))
    until, sweeps = now - _SETTLED, abs(now - progress.swept_to) >= _SWEEP_EVERY
    since = progress.swept_to - span if sweeps else progress.merged_to
    if not merge(store, min(since, until), until, span):
        return True
    progress.merged_to, progress.swept_to = until, until if sweeps else progress.swept_to
    store.write_records([Write(kind, key, msgspec.json.encode(progress), None, claim)])
    return blocks.key_time(newest[0].key) >= until * MICROSECONDS


def merge(store: History, since: float, until: float, span: float) -> bool:
    """Merge the small blocks between two times. False if there were too many for one round.

    The oldest block stays as it is, because its key tells how far back the history reaches.
    """
    first = max(blocks.key_at(round(since * MICROSECONDS)), store.history_size().oldest_key)
    entries = _entries(store, first, blocks.key_at(round(until * MICROSECONDS)))
    left = _MOST_JOBS_A_ROUND
    for some in _neighbours(entries, round(span * MICROSECONDS)):
        if len(some) > 1:
            left -= _replace_with_one(store, some)
        if left <= 0:
            return False
    return True


def forget(store: History, id: str) -> str | None:
    """Erase every record with this id. Returns the job's queue, or None if there was none."""
    queue = None
    while found := next(HistoryReader(store).blocks_with(id), None):
        entry, block = found
        rest = blocks.combine([block], without=id)
        # The new block keeps the time of the old one, and so its place among the others.
        new = blocks.write(rest, blocks.key_time(entry.key)) if rest.ids else None
        if store.replace_history(entry.queue, [entry.key], new):
            queue = entry.queue
    return queue


def _entries(store: History, after: str, before: str) -> Iterator[BlockEntry]:
    limit = 50  # A quiet store has few new blocks, and the older ones have long summaries.
    while True:
        page = store.list_history(limit, before)
        yield from (entry for entry in page if entry.key > after)
        if len(page) < limit or page[-1].key <= after:
            return
        before, limit = page[-1].key, min(4 * limit, BATCH_JOBS)


class _Neighbours(Struct):
    entries: list[BlockEntry] = []
    jobs: int = 0
    size: int = 0

    def has_room(self, entry: BlockEntry, summary: Summary, span: int) -> bool:
        return (
            len(self.entries) < BATCH_JOBS
            and self.jobs + summary.jobs <= _MERGED_JOBS
            and self.size + entry.size <= _MERGED_BYTES
            and blocks.key_time(self.entries[0].key) - summary.oldest <= span
        )


def _neighbours(entries: Iterator[BlockEntry], span: int) -> Iterator[list[BlockEntry]]:
    """Group small blocks that follow each other in one queue. They come newest first."""
    gathering: dict[str, _Neighbours] = {}
    for entry in entries:
        summary = Summary.read(entry.summary) if blocks.is_small(entry) else None
        some = gathering.get(entry.queue)
        if some and not (summary and some.has_room(entry, summary, span)):
            yield gathering.pop(entry.queue).entries
        if summary:
            some = gathering.setdefault(entry.queue, _Neighbours())
            some.entries.append(entry)
            some.jobs += summary.jobs
            some.size += entry.size - BLOCK_OVERHEAD
    yield from (some.entries for some in gathering.values())


def _replace_with_one(store: History, some: Sequence[BlockEntry]) -> int:
    """Returns the number of jobs. A damaged block stays, and those on each side are merged."""
    found, readers = store.read_history(some), []
    if len(found) < len(some):
        return 0
    for at, entry in enumerate(some):
        try:
            readers.append(Reader(found[entry.key]))
        except Damaged as cause:
            log.error("%s", describe_damage(entry, cause))
            sides = some[:at], some[at + 1 :]
            return sum(_replace_with_one(store, side) for side in sides if len(side) > 1)
    merged = blocks.write(blocks.combine(reversed(readers)), blocks.key_time(some[0].key))
    if len(merged.data) <= BATCH_BYTES:
        store.replace_history(some[0].queue, [entry.key for entry in some], merged)
    return sum(reader.count for reader in readers)
