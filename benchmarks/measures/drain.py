"""Preloaded jobs per second, from the first handler's start to the last one's."""

from collections.abc import Sequence

from benchmarks.measure import Measure
from benchmarks.stores import analyze
from benchmarks.trial import Trial


def drain(trial: Trial, flags: Sequence[str] | None = None, runs: int = 1) -> float:
    """`runs` is how many runs each preloaded job leads to."""
    trial.ask("load", trial.jobs)
    analyze(trial.env["BENCH_URL"])
    trial.start_worker(trial.jobs * runs, flags)
    starts = trial.starts()
    return (len(starts) - 1) / (max(starts) - min(starts))


DRAIN = Measure("drain", "Drain", drain)
