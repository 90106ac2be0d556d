"""Drain, with an `async def` handler."""

from benchmarks.measure import Measure, queuekit_only
from benchmarks.measures.drain import DRAIN, drain
from benchmarks.trial import Trial


def run(trial: Trial) -> float:
    trial.env["BENCH_JOB"] = "empty_async"
    return drain(trial)


DRAIN_ASYNC = Measure("drain-async", "Drain of async jobs", run, queuekit_only, baseline=DRAIN)
