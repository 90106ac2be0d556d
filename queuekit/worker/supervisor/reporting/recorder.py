"""Adds up what the worker's jobs do, for the metrics in the store and on `--metrics-port`."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from queuekit import metrics
from queuekit.contracts import Reserved, StoredJob
from queuekit.errors import OutcomeUnknown, QueueError
from queuekit.execution.run_result import Ending
from queuekit.metrics import Bucket, Figures, Series, count_times
from queuekit.worker.supervisor.store_client import StoreClient

_FLUSH_EVERY, _TRIES = 3.0, 5
_DECAY = 0.9
"""The share of a queue's mean run time that remains when one more job has run."""


class Recorder:
    def __init__(self) -> None:
        self.mean_seconds: dict[str, float] = {}
        """The mean run time of each queue's recent jobs."""
        self._recent: Bucket = defaultdict(Figures)
        self._unsent: Bucket = {}
        self._lifetime: Bucket = {}

    def reserved(self, jobs: list[Reserved], waited: Sequence[float]) -> None:
        for series, times in _by_series(jobs, waited).items():
            count_times(self._recent[series].wait, times)

    def succeeded(self, jobs: Sequence[Reserved | StoredJob], took: Sequence[float]) -> None:
        for series, times in _by_series(jobs, took).items():
            self._recent[series].done += len(times)
            self._ran(series, times)

    def ended(self, ending: Ending, job: Reserved, took: float) -> None:
        if ending != "deferred":
            figures = self._recent[job.queue, job.name]
            figures.retried += ending == "retrying"
            figures.failed += ending == "failed"
            self._ran((job.queue, job.name), [took])

    def lifetime(self) -> Bucket:
        """Return a copy of the figures since the worker started."""
        self._gather()
        return metrics.merge({}, self._lifetime)

    async def run(self, client: StoreClient) -> None:
        while True:
            await asyncio.sleep(_FLUSH_EVERY)
            await self.flush(client)

    async def flush(self, client: StoreClient) -> None:
        self._gather()
        sending, self._unsent = self._unsent, {}
        try:
            for _ in range(_TRIES if sending else 0):
                if await client.call(metrics.add, client.backend, sending, time.time()):
                    return
        except OutcomeUnknown:
            return  # A gap in a chart is better than jobs that are counted twice.
        except QueueError:
            pass
        metrics.merge(self._unsent, sending)

    def _gather(self) -> None:
        recent, self._recent = self._recent, defaultdict(Figures)
        metrics.merge(self._unsent, recent)
        metrics.merge(self._lifetime, recent)

    def _ran(self, series: Series, times: Sequence[float]) -> None:
        count_times(self._recent[series].run, times)
        queue, mean, kept = series[0], sum(times) / len(times), _DECAY ** len(times)
        self.mean_seconds[queue] = kept * self.mean_seconds.get(queue, mean) + (1 - kept) * mean


def _by_series(
    jobs: Sequence[Reserved | StoredJob], times: Sequence[float]
) -> Mapping[Series, Sequence[float]]:
    """Group the jobs' times by queue and job name.

    Most calls have only one kind of job, so that case has a fast path.
    """
    names, queues = [job.name for job in jobs], [job.queue for job in jobs]
    if jobs and names.count(names[0]) == queues.count(queues[0]) == len(jobs):
        return {(queues[0], names[0]): times}
    found = defaultdict(list)
    for queue, name, seconds in zip(queues, names, times, strict=True):
        found[queue, name].append(seconds)
    return found
