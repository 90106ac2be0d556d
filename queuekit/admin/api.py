"""`queuekit.search` and `queuekit.stats`. They are imported when they are first used."""

import logging
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, Self

import msgspec
from msgspec import Struct

from queuekit.admin import searching
from queuekit.admin.outbox import Outbox
from queuekit.admin.overview import HistorySummary, QueueSummary, history_summary, overview
from queuekit.admin.query import Argument, Query, state_named
from queuekit.admin.searching import SearchPage
from queuekit.admin.snapshot import Snapshot, snapshot
from queuekit.contracts import Backend
from queuekit.dispatch.handle import store_of
from queuekit.dispatch.info import JobInfo, JobState, as_datetime
from queuekit.dispatch.job import Job
from queuekit.errors import QueueError
from queuekit.history.packing import clock_of
from queuekit.history.reading import HistoryReader
from queuekit.jobs import options
from queuekit.jobs.codec import UNANNOTATED
from queuekit.liveness.heartbeats import Presence
from queuekit.settings.connections import Connection, configuration

log = logging.getLogger("queuekit")


class Search:
    """An iterator over the jobs that match. It reads from the store as it goes."""

    def __init__(self, store: Backend, query: Query) -> None:
        self._store, self._query = store, query
        self._jobs = self._each()
        self.warnings: list[str] = []
        """Why it may have missed jobs so far. Each is logged too."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> JobInfo:
        return next(self._jobs)

    @property
    def reaches_back_to(self) -> datetime | None:
        """The history has the jobs that finished since then. None if it is empty."""
        return as_datetime(HistoryReader(self._store).reaches_back_to())

    def page(self, limit: int = 50, cursor: str | None = None) -> SearchPage:
        """Up to so many jobs, and a cursor for the next page. It returns within about a second."""
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
            raise QueueError(f"page(): limit={limit!r} must be a whole number of at least 1.")
        return self._noted(searching.page(self._store, self._query, limit, cursor or "", seconds=1))

    def _each(self) -> Iterator[JobInfo]:
        for found in searching.pages(self._store, self._query):
            yield from self._noted(found).jobs

    def _noted(self, found: SearchPage) -> SearchPage:
        for warning in found.warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)
                log.warning("%s", warning)
        return found


def search(
    text: str = "",
    *,
    name: str | Job[..., Any] | None = None,
    state: JobState | None = None,
    queue: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    since: timedelta | datetime | None = None,
    connection: str | None = None,
) -> Search:
    """Find stored and finished jobs: the unfinished ones, and then the others, newest first.

    `name` may leave out the module. Each of the `arguments` must be equal. `text` is words and
    quoted phrases that must all be in the name, an error or the arguments.
    """
    if isinstance(name, Job):
        connection = connection or name.route.target.connection
        name = name.name
    for option, value in (("text", text), ("name", name or "")):
        if not isinstance(value, str):
            raise QueueError(f"search(): {option}={value!r} must be a string.")
    if not isinstance(arguments, Mapping | None):
        raise QueueError('search(): arguments must be a mapping, such as {"order_id": 8}.')
    try:
        queue = None if queue is None else options.queue_name(queue)
    except ValueError as rule:
        raise QueueError(f"search(): queue={queue!r} {rule}.") from None
    query = Query(
        state=None if state is None else state_named(state),
        queue=queue,
        name=(name or "").strip(),
        arguments=tuple(_argument(*each) for each in (arguments or {}).items()),
        text=text,
        since=_since(since, configuration().connection(connection)),
    )
    return Search(store_of(connection), query)


def _argument(name: str, value: Any) -> Argument:
    try:
        return Argument(str(name), (msgspec.json.decode(UNANNOTATED.encode(value)[0]),))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise QueueError(f"search(): no job can have that value for {name}: {error}.") from None


def _since(since: object, connection: Connection) -> float:
    if since is None:
        return 0
    if isinstance(since, datetime) and since.utcoffset() is not None:
        return max(since.timestamp(), 0)
    try:
        return max(clock_of(connection)() - options.seconds(since), 0)
    except ValueError:
        raise QueueError(
            f"search(): since={since!r} must be how long ago, such as timedelta(days=2), or a "
            "datetime with a time zone."
        ) from None


class Stats(Struct):
    connection: str
    store: str
    queues: dict[str, QueueSummary]
    """By name: `default`, and each queue that holds a job, is paused or was named to a worker."""
    workers: list[Presence]
    outbox: Outbox
    history: HistorySummary


def stats(*, connection: str | None = None) -> Stats:
    """Count each queue's jobs, and list the live workers."""
    chosen = configuration().connection(connection)
    if chosen.kind != "sync":
        return stats_from(chosen, snapshot(chosen))
    store = store_of(connection)
    return stats_from(chosen, Snapshot(overview(store, store.counts()), Outbox(0, [], [])))


def stats_from(connection: Connection, now: Snapshot) -> Stats:
    if isinstance(seen := now.overview, QueueError):
        raise seen
    store = store_of(connection.name)
    history = history_summary(store)
    return Stats(connection.name, store.address, seen.queues, seen.workers, now.outbox, history)
