"""Drain of jobs that have a unique key, a group or a batch."""

from benchmarks.measure import Measure, queuekit_only
from benchmarks.measures.batch import run_batch
from benchmarks.measures.drain import DRAIN, drain
from benchmarks.trial import Trial


def _drain_of(job: str, name: str, title: str) -> Measure:
    def run(trial: Trial) -> float:
        trial.env["BENCH_JOB"] = job
        return drain(trial)

    return Measure(name, title, run, queuekit_only, baseline=DRAIN)


def _members(trial: Trial) -> float:
    return trial.jobs / run_batch(trial, trial.jobs)[1]


DRAIN_UNIQUE = _drain_of("unique", "drain-unique", "Drain of unique jobs")
DRAIN_GROUPS = _drain_of("grouped", "drain-groups", "Drain of jobs in 10,000 groups")
DRAIN_LIMITED = _drain_of(
    "limited", "drain-limited", "Drain of jobs in 10,000 groups with `concurrency=1`"
)
DRAIN_BATCH = Measure(
    "drain-batch", "Drain of a batch's members", _members, queuekit_only, baseline=DRAIN
)
