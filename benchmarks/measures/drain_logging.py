"""Drain without `--quiet`, the log going to a file."""

from benchmarks.measure import Measure, queuekit_only
from benchmarks.measures.drain import DRAIN, drain
from benchmarks.trial import Trial


def run(trial: Trial) -> float:
    return drain(trial, ["--processes", "1"])


DRAIN_LOGGING = Measure(
    "drain-logging", "Drain with default logging", run, queuekit_only, baseline=DRAIN
)
