"""Prometheus metrics, served from a thread of the supervisor."""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from time import monotonic
from typing import Any

from queuekit.contracts import Backend, Counts
from queuekit.contracts.queues import is_internal
from queuekit.errors import ConfigError, QueueError
from queuekit.metrics import Bucket, seconds_of
from queuekit.worker.supervisor.runners.pool import Pool

_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800, math.inf)
_COUNT_EVERY = 5.0


class Metrics:
    def __init__(self, host: str, port: int, pool: Pool, lifetime: Callable[[], Bucket]) -> None:
        try:
            import prometheus_client
        except ImportError:
            raise ConfigError(
                "--metrics-port needs prometheus-client. From a clone of queuekit, run: "
                "pip install '.[metrics]'"
            ) from None
        self.store: Backend | None = None
        self._loop = asyncio.get_running_loop()
        self._pool = pool
        self._lifetime = lifetime
        self._counting = threading.Lock()
        self._counts: Mapping[str, Counts] | None = None
        self._counted_at = -math.inf
        registry = prometheus_client.CollectorRegistry()
        registry.register(self)
        try:
            prometheus_client.start_http_server(port, host, registry)
        except OSError as error:
            raise ConfigError(
                f"Cannot serve metrics on {host}:{port}: {error.strerror}. Give each worker a "
                "--metrics-port of its own, and check --metrics-host."
            ) from None

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import (
            CounterMetricFamily,
            GaugeMetricFamily,
            HistogramMetricFamily,
        )

        bucket, held, runners = asyncio.run_coroutine_threadsafe(
            self._read_on_loop(), self._loop
        ).result(10)
        labels = ["queue", "name"]
        runs = CounterMetricFamily("queuekit_runs", "Runs that ended", labels=[*labels, "outcome"])
        run = HistogramMetricFamily("queuekit_run_seconds", "Time in handlers", labels=labels)
        wait = HistogramMetricFamily("queuekit_wait_seconds", "Time spent ready", labels=labels)
        for series, figures in bucket.items():
            for outcome in ("done", "retried", "failed"):
                runs.add_metric([*series, outcome], getattr(figures, outcome))
            run.add_metric(series, *_histogram(figures.run))
            wait.add_metric(series, *_histogram(figures.wait))
        yield from (runs, run, wait)
        yield GaugeMetricFamily("queuekit_held_jobs", "Jobs that this worker's runners hold", held)
        yield GaugeMetricFamily("queuekit_runners", "Runners that take jobs", runners)

        counts = self._count()
        yield GaugeMetricFamily("queuekit_store_up", "1 if the store answers", counts is not None)
        jobs = GaugeMetricFamily("queuekit_jobs", "Jobs in the store", labels=["queue", "state"])
        age = GaugeMetricFamily("queuekit_oldest_ready_seconds", "Its wait", labels=["queue"])
        for queue, each in (counts or {}).items():
            for state in ("ready", "delayed", "waiting", "running", "failed"):
                jobs.add_metric([queue, state], getattr(each, state))
            age.add_metric([queue], each.oldest_ready_seconds or 0)
        yield from (jobs, age)

    async def _read_on_loop(self) -> tuple[Bucket, int, int]:
        """Return the worker's totals, how many jobs its runners hold, and how many are serving."""
        return self._lifetime(), self._pool.load, sum(each.serving for each in self._pool.runners)

    def _count(self) -> Mapping[str, Counts] | None:
        """Count the jobs in each queue, or return None if the store does not answer.

        A queue that has emptied is kept with zeros, so that its series have no gaps.
        """
        with self._counting:
            if self.store and monotonic() - self._counted_at >= _COUNT_EVERY:
                known = dict.fromkeys(["default", *(self._counts or ())], Counts())
                try:
                    counts = known | self.store.counts()
                    self._counts = {q: each for q, each in counts.items() if not is_internal(q)}
                except QueueError:
                    self._counts = None
                self._counted_at = monotonic()
            return self._counts


def _histogram(steps: Mapping[int, float]) -> tuple[list[tuple[str, float]], float]:
    """Convert a histogram to Prometheus's form: cumulative buckets, and the sum of all times."""
    times = [(seconds_of(step), count) for step, count in steps.items()]
    buckets = [
        ("+Inf" if bound == math.inf else str(bound), sum(n for time, n in times if time <= bound))
        for bound in _BOUNDS
    ]
    return buckets, sum(time * count for time, count in times)
