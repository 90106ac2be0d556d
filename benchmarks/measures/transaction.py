"""What dispatching adds to a transaction that inserts one row, in each way of keeping the jobs."""

import statistics

from benchmarks.measure import Cases, Measure, queuekit_only
from benchmarks.trial import Trial
from tests.servers import Redis

PLAIN = "No dispatch"


def _measure(name: str, title: str, dispatches: int, rounds: int, per_round: int) -> Measure:
    def run(trial: Trial) -> Cases:
        with Redis() as redis:
            modes = {
                "Same database": {"QUEUE_PREFIX": "same"},
                "Outbox, to Redis": redis.env | {"QUEUE_PREFIX": "outbox", "QUEUE_OUTBOX": "true"},
                "No outbox, to Redis": redis.env | {"QUEUE_OUTBOX": "false"},
            }
            shops = {PLAIN: (trial.start_shop({}), 0)}
            for case, env in modes.items():
                shops[case] = trial.start_shop(env | {"BENCH_JOB": "empty"}), dispatches

            cpu_before, times = {}, {case: [] for case in shops}
            for case, (shop, jobs) in shops.items():
                shop("orders", per_round, jobs)
                cpu_before[case] = shop("cpu_seconds")
            for _ in range(max(1, round(rounds * trial.scale))):
                for case, (shop, jobs) in shops.items():
                    times[case] += shop("orders", per_round, jobs)

            cases, plain = {}, statistics.median(times[PLAIN])
            for case, (shop, jobs) in shops.items():
                median, count = statistics.median(times[case]), len(times[case])
                cpu = (shop("cpu_seconds") - cpu_before[case]) / count
                statements = shop("statements", jobs)
                cases[case] = (1000 * median, 1000 * (median - plain), 1000 * cpu, statements)
                if jobs:
                    trial.expect_stored((per_round + count + 1) * jobs, shop)
            return cases

    return Measure(
        name,
        title,
        run,
        lambda contender, store: queuekit_only(contender, store) and store != "redis",
        unit="ms",
        columns=("Median, ms", "Added, ms", "Application's CPU, ms", "Statements"),
    )


TRANSACTION = _measure("transaction", "A transaction with one job", 1, rounds=20, per_round=20)
LARGE_TRANSACTION = _measure(
    "transaction-1000", "A transaction with 1,000 jobs", 1000, rounds=10, per_round=1
)
