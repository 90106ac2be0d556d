"""Adds up what the worker's jobs do, for the metrics in the store and on `--metrics-port`."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

from queuekit import metrics
from queuekit.contracts import Reserved, StoredJob
from queuekit.errors import OutcomeUnknown, QueueError
from queuekit.execution.results import Ending
from queuekit.metrics import Bucket, Figures, step_of
from queuekit.worker.supervisor.link import Link

T = TypeVar("T")

_FLUSH_EVERY, _TRIES = 3.0, 5
_MOST_SAMPLES = 16
"""Of the jobs that finish together, only so many are timed. All are counted."""
_series = attrgetter("queue", "name")
_name, _queue = attrgetter("name"), attrgetter("queue")


class Recorder:
    def __init__(self) -> None:
        self.mean_seconds: dict[str, float] = {}
        """Of each queue's recent jobs."""
        self._recent: Bucket = defaultdict(Figures)
        self._unsent: Bucket = {}
        self._lifetime: Bucket = {}

    def reserved(self, jobs: list[Reserved], waited: Sequence[float]) -> None:
        sample = _sample(jobs)
        for job, seconds in zip(sample, _sample(waited), strict=True):
            _count(self._recent[_series(job)].wait, step_of(seconds), len(jobs) / len(sample))

    def succeeded(self, jobs: Sequence[Reserved | StoredJob], took: Sequence[float]) -> None:
        if len(set(map(_name, jobs))) == len(set(map(_queue, jobs))) == 1:  # cheaper than counting
            self._recent[_series(jobs[0])].done += len(jobs)
        else:
            for series, count in Counter(map(_series, jobs)).items():
                self._recent[series].done += count
        sample = _sample(jobs)
        for job, seconds in zip(sample, _sample(took), strict=True):
            self._time(job, seconds, len(jobs) / len(sample))

    def ended(self, ending: Ending, job: Reserved, took: float) -> None:
        if ending != "deferred":
            figures = self._recent[_series(job)]
            figures.retried += ending == "retrying"
            figures.failed += ending == "failed"
            self._time(job, took, 1)

    def lifetime(self) -> Bucket:
        """A copy of all that has happened since the worker started."""
        self._gather()
        return metrics.merge({}, self._lifetime)

    async def run(self, link: Link) -> None:
        while True:
            await asyncio.sleep(_FLUSH_EVERY)
            await self.flush(link)

    async def flush(self, link: Link) -> None:
        self._gather()
        sending, self._unsent = self._unsent, {}
        try:
            for _ in range(_TRIES if sending else 0):
                if await link.call(metrics.add, link.backend, sending, time.time()):
                    return
        except OutcomeUnknown:
            return  # a gap in a chart is better than jobs counted twice
        except QueueError:
            pass
        metrics.merge(self._unsent, sending)

    def _gather(self) -> None:
        recent, self._recent = self._recent, defaultdict(Figures)
        metrics.merge(self._unsent, recent)
        metrics.merge(self._lifetime, recent)

    def _time(self, job: Reserved | StoredJob, seconds: float, weight: float) -> None:
        _count(self._recent[_series(job)].run, step_of(seconds), weight)
        self.mean_seconds[job.queue] = (
            0.9 * self.mean_seconds.get(job.queue, seconds) + 0.1 * seconds
        )


def _sample(items: Sequence[T]) -> Sequence[T]:
    """With an odd stride, so that two jobs that alternate are both seen."""
    return items[:: len(items) // _MOST_SAMPLES | 1]


def _count(histogram: dict[int, float], step: int, weight: float) -> None:
    histogram[step] = histogram.get(step, 0) + weight
