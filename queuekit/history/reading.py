"""Reads records from the history, while workers may be merging and deleting its blocks.

A merge moves records to a newer block, which a reader that goes from new to old may have passed.
The reader notices that the blocks it had listed are gone, and goes on from a new listing.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from msgspec import Struct

from queuekit.contracts import BATCH_BYTES, BlockEntry, History, HistorySize
from queuekit.contracts.retry import KEPT_ATTEMPTS, Attempt
from queuekit.history.blocks import (
    LONGEST_SPAN,
    MICROSECONDS,
    Damaged,
    Reader,
    Summary,
    fingerprints,
    is_small,
    key_at,
    key_time,
)
from queuekit.history.finished import FinishedState
from queuekit.ids import time_of

log = logging.getLogger("queuekit")

_LISTED_AT_ONCE = 500
_FIRST_READ = 1 << 16
"""Bytes. Reads start small, because most readers want only the newest records."""

Position = tuple[float, str]
"""When a job ended, in microseconds, and its id. Records come in descending order of this."""
NEWEST: Position = (math.inf, "")

Select = Callable[[Reader], Sequence[int]]
"""Gives the indexes of the wanted jobs of a block."""


class FinishedJob(Struct, gc=False):
    id: str
    queue: str
    name: str
    state: FinishedState
    finished: float
    """In seconds since the epoch."""
    returned: bool
    """Whether its handler ran to its end."""
    arguments: bytes
    """What `arguments.kept_arguments` made of them."""
    attempts: tuple[Attempt, ...]


class _Replaced(Exception):
    """A block was merged, rewritten or deleted after it had been listed."""


class HistoryReader:
    def __init__(self, store: History) -> None:
        self._store = store
        self.damaged: dict[str, str] = {}
        """For the key of each block that could not be read, a sentence that says so."""

    def reaches_back_to(self) -> float | None:
        return reach_of(self._store.history_size())

    def log_damage(self) -> None:
        for report in self.damaged.values():
            log.warning("%s", report)

    def find(self, id: str) -> FinishedJob | None:
        """The newest record with this id."""
        for entry, block in self.blocks_with(id):
            return _record(entry, block, block.ids.index(id))
        return None

    def find_many(self, ids: Sequence[str]) -> dict[str, FinishedJob]:
        """Return the newest record for each id, in one pass back to when the oldest id was made."""
        found: dict[str, FinishedJob] = {}
        made = min((time_of(id) or 0 for id in ids), default=0)
        oldest = key_at(round(made * MICROSECONDS) - LONGEST_SPAN)  # Clocks can differ.

        def may_hold_any(entry: BlockEntry) -> bool:
            within = [id for id in ids if entry.first_id <= id <= entry.last_id and id not in found]
            summary = Summary.read(entry.summary) if within else None
            return any(not summary or summary.has(fingerprints([id])) for id in within)

        while True:
            try:
                for entries in self._listing(""):
                    for entry, block in self._read(list(filter(may_hold_any, entries))):
                        found = _records(entry, block, ids) | found if block else found
                    if len(found) == len(ids) or (entries and entries[-1].key < oldest):
                        break
                return found
            except _Replaced:
                continue

    def blocks_with(self, id: str) -> Iterator[tuple[BlockEntry, Reader]]:
        """Newest first. A block may come again if another one was replaced meanwhile."""
        fingerprint = fingerprints([id])

        def may_hold(entry: BlockEntry) -> bool:
            summary = Summary.read(entry.summary)
            return not summary or summary.has(fingerprint)

        while True:
            try:
                for entries in self._listing("", id=id):
                    for entry, block in self._read(list(filter(may_hold, entries))):
                        if block and id in block.ids:
                            yield entry, block
                return
            except _Replaced:
                continue

    def walk(
        self, select: Select, queue: str | None, below: Position, since: int = 0
    ) -> Iterator[tuple[Position, FinishedJob | None]]:
        """The selected records from `below` back to the time `since`, newest first.

        Positions without a record tell how far it has come, so that the caller can stop there.
        """
        while True:
            try:
                for reached, record in self._walk(select, queue, below, since):
                    below = reached
                    yield reached, record
                return
            except _Replaced:
                continue

    def _walk(
        self, select: Select, queue: str | None, below: Position, since: int
    ) -> Iterator[tuple[Position, FinishedJob | None]]:
        def reaches_below(entry: BlockEntry) -> bool:
            if key_time(entry.key) <= below[0]:
                return True
            summary = Summary.read(entry.summary)
            return not summary or summary.oldest <= below[0]

        # The blocks of different queues overlap in time. So a record waits here until every
        # block that could hold a newer one has been read.
        waiting: list[tuple[Position, tuple[BlockEntry, Reader, int]]] = []

        def release(newer_than: int) -> Iterator[tuple[Position, FinishedJob]]:
            while waiting and waiting[-1][0][0] > newer_than:
                position, place = waiting.pop()
                yield position, _record(*place)

        start = "" if below == NEWEST else key_at(int(below[0]) + LONGEST_SPAN + 1)
        for entries in self._listing(start, queue=queue):
            recent = [entry for entry in entries if key_time(entry.key) >= since]
            for entry, block in self._read(list(filter(reaches_below, recent))):
                yield from release(key_time(entry.key))
                if (reached := (key_time(entry.key) + 1, "")) < below:
                    yield reached, None
                if block and (indexes := select(block)):
                    for index in indexes:
                        position = block.finished[index], block.ids[index]
                        if since <= position[0] and position < below:
                            waiting.append((position, (entry, block, index)))
                    waiting.sort(key=itemgetter(0))
            if len(recent) < len(entries):
                break
        yield from release(-1)

    def _listing(
        self, before: str, *, id: str = "", queue: str | None = None
    ) -> Iterator[list[BlockEntry]]:
        """Pages of entries. Raises `_Replaced` if records may have moved to an earlier page."""
        last_of_queue: dict[str, BlockEntry] = {}
        while True:
            entries = self._store.list_history(_LISTED_AT_ONCE, before, id=id, queue=queue)
            # Only small blocks that follow each other in one queue are merged. So a merge across
            # two pages takes in the last block that the earlier pages have of that queue.
            for some in reads(list(last_of_queue.values()), BATCH_BYTES):
                if len(self._store.read_history(some)) < len(some):
                    raise _Replaced
            yield entries
            if len(entries) < _LISTED_AT_ONCE:
                return
            before = entries[-1].key
            last_of_queue |= {entry.queue: entry for entry in entries}
            last_of_queue = {
                name: entry
                for name, entry in last_of_queue.items()
                if is_small(entry) and key_time(entry.key) - key_time(before) <= LONGEST_SPAN
            }

    def _read(self, entries: Sequence[BlockEntry]) -> Iterator[tuple[BlockEntry, Reader | None]]:
        """A damaged block comes as None."""
        for some in reads(entries, _FIRST_READ):
            found = self._store.read_history(some)
            if len(found) < len(some):
                raise _Replaced
            for entry in some:
                yield entry, self._open(entry, found[entry.key])

    def _open(self, entry: BlockEntry, data: bytes) -> Reader | None:
        try:
            return Reader(data)
        except Damaged as cause:
            self.damaged[entry.key] = describe_damage(entry, cause)
            return None


def reach_of(size: HistorySize) -> float | None:
    """The time since which no record has been dropped for age or room. None if there are none."""
    return key_time(size.oldest_key) / MICROSECONDS if size.oldest_key else None


def describe_damage(entry: BlockEntry, cause: Damaged) -> str:
    return (
        f"Block {entry.key} of the history is damaged ({cause}). The records of its jobs are "
        f"missing: they ran in the queue {entry.queue}, with ids from {entry.first_id} to "
        f"{entry.last_id}."
    )


def reads(entries: Sequence[BlockEntry], first: int) -> Iterator[Sequence[BlockEntry]]:
    """Split blocks into reads of about `first` bytes, and then of more, up to what a call takes."""
    start, size, most = 0, 0, first
    for end, entry in enumerate(entries, 1):
        size += entry.size
        if size >= most or end - start == _LISTED_AT_ONCE or end == len(entries):
            yield entries[start:end]
            start, size, most = end, 0, min(4 * most, BATCH_BYTES)


def _records(entry: BlockEntry, block: Reader, ids: Sequence[str]) -> dict[str, FinishedJob]:
    wanted = set(ids)
    return {id: _record(entry, block, at) for at, id in enumerate(block.ids) if id in wanted}


def _record(entry: BlockEntry, block: Reader, index: int) -> FinishedJob:
    kind, attempts = block.kinds[index], block.attempts.get(index, ())
    if kind.returned:
        number = attempts[-1].number + 1 if attempts else 1
        times = block.started[index], round(block.seconds[index], 6)
        attempts = (*attempts, Attempt(number, "returned", "", *times, kind.worker))
    return FinishedJob(
        id=block.ids[index],
        queue=entry.queue,
        name=kind.name,
        state=kind.state,
        finished=block.finished[index] / MICROSECONDS,
        returned=kind.returned,
        arguments=block.arguments[index],
        attempts=attempts[-KEPT_ATTEMPTS:],
    )
