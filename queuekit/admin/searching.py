"""Searches stored and finished jobs, a page at a time.

Unfinished jobs come first: by state, then by queue, then newest first. The states come in the order
in which a job passes through them, so one that moves on during a search may come twice, and is not
missed. The jobs that have ended follow, newest first across all queues, failed and finished alike.
"""

import base64
import heapq
import math
import time
import zlib
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from operator import attrgetter, itemgetter

import msgspec
from msgspec import Struct

from queuekit.admin.browsing import as_stored, is_generated_id
from queuekit.admin.query import Query
from queuekit.admin.selecting import Selector, secret_warning
from queuekit.contracts import BATCH_JOBS, Backend, Counts, State, StoredJob
from queuekit.contracts.queues import is_internal, is_side_queue
from queuekit.dispatch.info import JobInfo, as_datetime, finished_info, info_of, stored_info
from queuekit.errors import QueueError
from queuekit.history.blocks import MICROSECONDS
from queuekit.history.reading import NEWEST, HistoryReader, Position
from queuekit.jobs.secrets import is_secret_name

UNFINISHED: tuple[State, ...] = ("waiting", "delayed", "ready", "running")
PAGE_SECONDS = 0.15
"""How long a page for a person may look for matches."""

_FAILED_AT_ONCE = 250
_Step = tuple[Position, JobInfo | None]


class SearchPage(Struct):
    jobs: list[JobInfo]
    """It can have fewer than were asked for, or none, although more follow."""
    cursor: str | None
    """With which the same search goes on, or None at the end. It is safe in a URL."""
    reaches_back_to: datetime | None
    """The history has the jobs that finished since then. None if it is empty, or was not asked."""
    warnings: list[str]
    """Why the search may have missed jobs."""


class _Place(Struct, array_like=True):
    """How far a search has come."""

    stage: int = 0
    """An index into `UNFINISHED`. After those come the jobs that have ended."""
    queue: str = ""
    scan: str = ""
    """The store's cursor in that state and queue."""
    below: Position = NEWEST
    failed: dict[str, str] = {}
    """The store's cursors for the queues whose first page of failed jobs has been passed."""

    def encode(self) -> str:
        packed = zlib.compress(msgspec.msgpack.encode(self))
        return base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def decode(cls, cursor: str) -> "_Place":
        try:
            packed = base64.urlsafe_b64decode(cursor.strip() + "==")
            place = msgspec.msgpack.decode(
                zlib.decompressobj().decompress(packed, 1 << 20), type=cls
            )
            if place.stage >= 0 and (place.below == NEWEST or 0 <= place.below[0] < 1 << 62):
                return place
        except (ValueError, zlib.error, msgspec.DecodeError):
            pass
        raise QueueError(f"{cursor[:40]!r} is not the cursor of a search. Start the search again.")


def page(
    store: Backend, query: Query, limit: int, cursor: str = "", seconds: float = PAGE_SECONDS
) -> SearchPage:
    """Up to `limit` matches after the cursor, or as many as are found in about so many seconds."""
    return _Search(store, query, cursor, seconds).page(limit)


def pages(
    store: Backend, query: Query, cursor: str = "", most: float = math.inf
) -> Iterator[SearchPage]:
    """To the end, or until there are `most` jobs. Pages grow, so the first jobs come quickly."""
    size = 200
    while most > 0:
        found = page(store, query, int(min(size, most)), cursor, seconds=1)
        yield found
        if found.cursor is None:
            return
        cursor, most, size = found.cursor, most - len(found.jobs), min(4 * size, 10_000)


def is_cursor(text: str) -> bool:
    try:
        _Place.decode(text)
    except QueueError:
        return False
    return True


def covers_history(query: Query) -> bool:
    return query.state not in (*UNFINISHED, "failed") and not query.cause


class _Search:
    def __init__(self, store: Backend, query: Query, cursor: str, seconds: float) -> None:
        self._store, self._query = store, query
        self._place = _Place.decode(cursor) if cursor else _Place()
        self._start = msgspec.msgpack.encode(self._place)
        self._deadline = time.monotonic() + seconds
        self._history, self._selector = HistoryReader(store), Selector(query)
        self._only = query.for_store()
        self._in_history = covers_history(query)
        self._jobs: list[JobInfo] = []

    def page(self, limit: int) -> SearchPage:
        is_over = self._by_id() or (self._unfinished(limit) and self._ended(limit))
        secret = [secret_warning(a.name) for a in self._query.exact if is_secret_name(a.name)]
        warnings = [*secret, *self._selector.warnings, *self._history.damaged.values()]
        reach = self._history.reaches_back_to() if self._in_history else None
        cursor = None if is_over else self._place.encode()
        return SearchPage(self._jobs, cursor, as_datetime(reach), list(dict.fromkeys(warnings)))

    def _by_id(self) -> bool:
        """Text that is a job's id finds that job. If there is none, it may be in an argument."""
        id = self._query.text.strip().strip("\"'`")
        if self._place != _Place() or not is_generated_id(id):
            return False
        found = info_of(self._store, as_stored(id), self._history)
        if not found or not msgspec.structs.replace(self._query, text="").matches(found):
            return False
        self._jobs.append(found)
        return True

    def _is_time_to_stop(self, limit: int) -> bool:
        if len(self._jobs) >= limit:
            return True
        # However slow the store, each page gets further than the last.
        is_late = time.monotonic() >= self._deadline
        return is_late and msgspec.msgpack.encode(self._place) != self._start

    @cached_property
    def _counts(self) -> dict[str, Counts]:
        counts = sorted(self._store.counts().items())
        return {q: each for q, each in counts if not is_internal(q) or is_side_queue(q)}

    def _queues(self, state: State) -> list[str]:
        """Those that have jobs in this state, or have some that may reach it during the search."""
        if self._query.state not in (None, state):
            return []
        if self._query.queue:
            return [self._query.queue]
        sources = (state,) if state in ("waiting", "delayed") else (state, "ready", "running")
        queues = [q for q, each in self._counts.items() if any(getattr(each, s) for s in sources)]
        # queuekit's own jobs are found only by name, unless they have failed and need a person.
        if self._query.name.startswith("@"):
            return list(filter(is_side_queue, queues))
        with_own = self._query.state == "failed"
        return [queue for queue in queues if with_own or not is_side_queue(queue)]

    def _match(self, job: StoredJob) -> JobInfo | None:
        if self._query.has_name(job.name) and self._query.matches(info := stored_info(job)):
            return info
        return None

    def _unfinished(self, limit: int) -> bool:
        """True once it has been through them all."""
        place = self._place
        while place.stage < len(UNFINISHED):
            state, first = UNFINISHED[place.stage], len(self._jobs)
            is_through = self._scan_state(state, limit)
            self._jobs[first:] = sorted(
                self._jobs[first:], key=attrgetter("at", "id"), reverse=True
            )
            if not is_through:
                return False
            place.stage, place.queue, place.scan = place.stage + 1, "", ""
        return True

    def _scan_state(self, state: State, limit: int) -> bool:
        place = self._place
        for queue in self._queues(state):
            if queue > place.queue:
                place.queue, place.scan = queue, ""
            while queue == place.queue:
                if self._is_time_to_stop(limit):
                    return False
                if (cursor := self._scan_once(queue, state, limit - len(self._jobs))) is None:
                    break
                place.scan = cursor
        return True

    def _scan_once(self, queue: str, state: State, room: int) -> str | None:
        """Take the matches of one scan, and return its cursor."""
        size = BATCH_JOBS if self._query.narrows else min(room, BATCH_JOBS)
        while True:
            found = self._store.scan(queue, state, self._only, size, self._place.scan)
            matches = []
            for index, job in enumerate(found.items):
                if info := self._match(job):
                    matches.append(info)
                if len(matches) > room:
                    size = index  # Only a shorter scan gives a cursor at this job.
                    break
            else:
                self._jobs += matches
                return found.cursor

    def _ended(self, limit: int) -> bool:
        place = self._place
        streams = [self._failed(queue, place.below) for queue in self._queues("failed")]
        if self._in_history:
            streams.append(self._finished(place.below))
        for position, job in heapq.merge(*streams, key=itemgetter(0), reverse=True):
            if job and len(self._jobs) >= limit:
                return False
            place.below = min(place.below, position)
            if job:
                self._jobs.append(job)
            elif self._is_time_to_stop(limit + 1):
                return False
        return True

    def _failed(self, queue: str, below: Position) -> Iterator[_Step]:
        cursors, reached = self._place.failed, below
        while True:
            found = self._store.scan(
                queue, "failed", self._only, _FAILED_AT_ONCE, cursors.get(queue, "")
            )
            for job in found.items:
                if job.at < self._query.since - 1e-6:
                    return
                if (position := (round(job.at * MICROSECONDS), job.id)) < below:
                    reached = position
                    if job.at <= self._query.until + 1e-6 and (info := self._match(job)):
                        yield position, info
            if found.cursor is None:
                return
            cursors[queue] = found.cursor
            yield reached, None

    def _finished(self, below: Position) -> Iterator[_Step]:
        query = self._query
        if query.until < math.inf:
            below = min(below, (round(query.until * MICROSECONDS) + 1, ""))
        since = round(query.since * MICROSECONDS)
        for position, record in self._history.walk(self._selector, query.queue, below, since):
            info = finished_info(record) if record else None
            yield position, info if info and query.matches(info) else None
