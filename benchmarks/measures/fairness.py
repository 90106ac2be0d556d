"""How long a tenant's one job takes to start, while another tenant has a large backlog."""

import random
import statistics
import time

from benchmarks.measure import Cases, Measure, queuekit_only
from benchmarks.trial import Trial

BACKLOG, SAMPLES = 100_000, 21


def run(trial: Trial) -> Cases:
    backlog, samples = max(2000, round(BACKLOG * trial.scale)), max(3, round(SAMPLES * trial.scale))
    trial.ask("own", "send_backlog", backlog)
    trial.ask("own", "send_for_new_tenant", 0)
    trial.start_worker(1)  # This one shows when the worker is up.
    trial.starts(drained=False)

    pauses, waits = random.Random(0), []
    for tenant in range(1, 1 + samples):
        time.sleep(pauses.uniform(0.05, 0.15))
        sent = trial.ask("own", "send_for_new_tenant", tenant)
        waits.append(1000 * (trial.starts(drained=False)[0] - sent))
    trial.expect_at_least(1)
    return {f"{backlog:,} jobs of 10 ms": (statistics.median(waits), max(waits))}


FAIRNESS = Measure(
    "fairness",
    "A second tenant's wait behind a backlog",
    run,
    queuekit_only,
    unit="ms",
    columns=("Median, ms", "Longest, ms"),
)
