"""Drain as on a MySQL server that has no SKIP LOCKED."""

from benchmarks.measure import Measure, queuekit_only
from benchmarks.measures.drain import DRAIN, drain
from benchmarks.trial import Trial


def run(trial: Trial) -> float:
    trial.env["QUEUE_SKIP_LOCKED"] = "false"
    return drain(trial)


DRAIN_PLAIN_LOCK = Measure(
    "drain-plain-lock",
    "Drain with the plain lock",
    run,
    lambda contender, store: queuekit_only(contender, store) and store == "mysql",
    baseline=DRAIN,
)
