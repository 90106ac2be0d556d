"""queuekit's drain with other jobs or settings, each shown as a share of the plain one."""

from collections.abc import Callable, Sequence

from benchmarks.contenders import QUEUEKIT, Contender
from benchmarks.measure import Measure, queuekit_only
from benchmarks.measures.batch import run_batch
from benchmarks.measures.drain import DRAIN, drain
from benchmarks.trial import Trial


def _variant(
    name: str,
    title: str,
    flags: Sequence[str] | None = None,
    applies: Callable[[Contender, str], bool] = queuekit_only,
    runs: int = 1,
    **env: str,
) -> Measure:
    def run(trial: Trial) -> float:
        trial.env |= env
        trial.jobs //= 1 if runs == 1 else 10  # Such jobs take far longer.
        return drain(trial, flags, runs)

    return Measure(f"drain-{name}", title, run, applies, baseline=DRAIN)


def _on_mariadb(contender: Contender, store: str) -> bool:
    return queuekit_only(contender, store) and store == "mariadb"


def _members(trial: Trial) -> float:
    return trial.jobs / run_batch(trial, trial.jobs)[1]


VARIANTS = (
    _variant("async", "`async def`", BENCH_JOB="empty_async"),
    _variant("logging", "Default logging, to a file", ["--processes", "1"]),
    _variant(
        "plain-lock", "`QUEUE_SKIP_LOCKED=false`", None, _on_mariadb, QUEUE_SKIP_LOCKED="false"
    ),
    _variant("results", "`keep_result`", BENCH_JOB="keeping"),
    _variant("retries", "Runs, when each fails once", runs=2, BENCH_JOB="failing_once"),
    _variant("dispatching", "Runs, when each dispatches one", runs=2, BENCH_JOB="dispatching"),
    _variant(
        "dispatching-20",
        "The same, with `--concurrency 20`",
        [*QUEUEKIT.flags, "--concurrency", "20"],
        runs=2,
        BENCH_JOB="dispatching",
    ),
    _variant("unique", "`unique=True`", BENCH_JOB="unique"),
    _variant("groups", "In 10,000 groups", BENCH_JOB="grouped"),
    _variant("limited", "The same, with `concurrency=1`", BENCH_JOB="limited"),
    Measure("drain-batch", "The members of one batch", _members, queuekit_only, baseline=DRAIN),
)
