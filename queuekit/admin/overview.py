"""A summary of a store's queues and workers."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from queuekit.contracts import Backend, Counts
from queuekit.contracts.queues import is_internal
from queuekit.dispatch.info import as_datetime
from queuekit.history.reading import reach_of
from queuekit.liveness.heartbeats import Presence, live_workers


class QueueSummary(Counts):
    paused: bool = False
    workers: int = 0
    """The live workers that serve it."""


class Overview(Struct):
    queues: dict[str, QueueSummary]
    """By name: `default`, and each queue that holds a job, is paused or was named to a worker."""
    workers: list[Presence]


class HistorySummary(Struct):
    bytes: int
    reaches_back_to: datetime | None
    """The time since which the history has the finished jobs, or None if it is empty."""


def history_summary(store: Backend) -> HistorySummary:
    size = store.history_size()
    return HistorySummary(size.bytes, as_datetime(reach_of(size)))


def overview(store: Backend, counts: dict[str, Counts]) -> Overview:
    paused = store.survey().paused
    workers = sorted(live_workers(store), key=lambda worker: worker.id)
    queues = {
        name: QueueSummary(
            **asdict(counts.get(name, Counts())),
            paused=name in paused,
            workers=sum(worker.serves(name) for worker in workers),
        )
        for name in _names([*counts, *paused], workers)
    }
    return Overview(queues, workers)


def active_queues(store: Backend) -> list[str]:
    """Return the overview's queues without counting jobs.

    This misses a queue that holds only failed jobs.
    """
    survey = store.survey()
    return _names([*survey.waits, *survey.paused], live_workers(store))


def _names(stored: Iterable[str], workers: list[Presence]) -> list[str]:
    names = {"default", *stored, *(name for worker in workers for name in worker.queues)}
    return sorted(name for name in names if not is_internal(name))
