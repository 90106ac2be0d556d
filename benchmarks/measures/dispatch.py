"""Jobs stored per second by one producer, with no worker running."""

from benchmarks.measure import Cases, Measure, queuekit_only
from benchmarks.trial import Trial

WARM_UP_SECONDS = 0.1
SECONDS = 1.0


def _measure(call: str, title: str) -> Measure:
    def run(trial: Trial) -> float:
        warm_up_jobs, _ = trial.ask(call, WARM_UP_SECONDS)
        jobs, elapsed = trial.ask(call, SECONDS * trial.scale)
        trial.expect_stored(warm_up_jobs + jobs)
        return float(jobs / elapsed)

    return Measure(call, title, run, lambda contender, store: call in contender.calls)


DISPATCH = _measure("dispatch", "Single dispatch")
BULK = _measure("bulk", "Bulk dispatch")
ADISPATCH = _measure("adispatch", "Async dispatch from 100 tasks")


def _with_models(trial: Trial) -> float | Cases:
    trial.use_adapter("queuekit_models")
    return BULK.run(trial)


MODELS = Measure(
    "bulk-models", "Three small pydantic models", _with_models, queuekit_only, baseline=BULK
)
