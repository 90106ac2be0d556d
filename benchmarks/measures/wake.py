"""The median time from the start of a dispatch call to the handler's start, on an idle worker."""

import random
import statistics
import time

from benchmarks.measure import Measure
from benchmarks.trial import Trial

SAMPLES = 21


def run(trial: Trial) -> float:
    samples = max(3, round(SAMPLES * trial.scale))
    trial.ask("send", 0)  # Once this one is done, the worker is known to be up.
    trial.start_worker(1 + samples)
    trial.wait_until_empty()

    pauses = random.Random(0)  # Uneven, so as not to fall in step with a worker that polls.
    sent = []
    for number in range(1, 1 + samples):
        time.sleep(pauses.uniform(0.05, 0.15))
        sent.append(trial.ask("send", number))
    started = trial.starts()[1:]
    return 1000 * float(statistics.median(b - a for a, b in zip(sent, started, strict=True)))


WAKE = Measure("wake", "Wake", run, unit="ms", lower_is_better=True)
