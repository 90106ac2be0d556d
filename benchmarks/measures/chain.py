"""The median time from one step of a chain to the next, on an otherwise idle worker."""

import statistics
from itertools import pairwise

from benchmarks.measure import Measure, queuekit_only
from benchmarks.trial import Trial

STEPS = 300


def _step(trial: Trial) -> float:
    steps = max(round(STEPS * trial.scale), 2)
    trial.ask("own", "send_chain", steps)
    trial.start_worker(steps)
    return 1000 * statistics.median(b - a for a, b in pairwise(trial.starts()))


CHAIN = Measure("chain", "From step to step of one chain", _step, queuekit_only, "ms", True)
