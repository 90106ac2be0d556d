"""A store's queues and workers at a glance."""

from msgspec import Struct
from msgspec.structs import asdict

from queuekit.contracts import Backend, Counts, Inspection
from queuekit.contracts.presence import Presence, live_workers


class QueueSummary(Counts):
    paused: bool = False
    workers: int = 0
    """The live workers that serve it."""


class Overview(Struct):
    queues: dict[str, QueueSummary]
    """By name: `default`, and each queue that holds a job, is paused or was named to a worker."""
    workers: list[Presence]


def overview(store: Backend) -> Overview:
    counts, paused = store.counts(), store.survey().paused
    workers = sorted(live_workers(store), key=lambda worker: worker.id)
    names = {"default", *counts, *paused, *(name for worker in workers for name in worker.queues)}
    queues = {
        name: QueueSummary(
            **asdict(counts.get(name, Counts())),
            paused=name in paused,
            workers=sum(name in worker.queues or not worker.queues for worker in workers),
        )
        for name in sorted(names)
        if not is_internal(name)
    }
    return Overview(queues, workers)


def counts_of(store: Inspection, queue: str | None) -> dict[str, Counts]:
    """Of one queue, or of all but the internal ones, in order of name."""
    return {
        name: counts
        for name, counts in sorted(store.counts().items())
        if (name == queue if queue else not is_internal(name))
    }


def is_internal(queue: str) -> bool:
    return queue.startswith("@")
