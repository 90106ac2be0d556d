"""The time that a batch takes, at two sizes."""

from benchmarks.measure import Cases, Measure, queuekit_only
from benchmarks.trial import Trial

SIZES = (10_000, 100_000)


def run_batch(trial: Trial, members: int) -> tuple[float, float]:
    """Seconds to dispatch it, and from its first member's start to that of its `then`."""
    dispatching = trial.ask("own", "send_batch", members)
    trial.start_worker(members + 1)
    starts = trial.starts()
    trial.stop_worker()
    return dispatching, starts[members] - min(starts)


def run(trial: Trial) -> Cases:
    run_batch(trial, 1)  # The store's tables and the producer's connection now exist.
    cases: Cases = {}
    for members in (max(2, round(size * trial.scale)) for size in SIZES):
        dispatching, working = run_batch(trial, members)
        each = 1e6 * (dispatching + working) / members
        cases[f"{members:,} members"] = (each, 1000 * dispatching, 1000 * working)
    return cases


BATCH = Measure(
    "batch",
    "A batch, from dispatch to callback",
    run,
    queuekit_only,
    unit="µs a member",
    columns=("µs a member", "Dispatch, ms", "Work, ms"),
)
