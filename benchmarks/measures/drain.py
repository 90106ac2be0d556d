"""Preloaded jobs per second, from the first handler's start to the last one's."""

from collections.abc import Sequence

from benchmarks.measure import Measure
from benchmarks.trial import Trial


def drain(trial: Trial, flags: Sequence[str] | None = None) -> float:
    trial.ask("load", trial.jobs)
    trial.start_worker(trial.jobs, flags)
    starts = trial.starts()
    return (len(starts) - 1) / (max(starts) - min(starts))


DRAIN = Measure("drain", "Drain", drain)
