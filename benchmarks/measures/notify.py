"""Whether waking the workers slows 100 concurrent transactions that each dispatch a job."""

from collections import deque
from statistics import median

from benchmarks.measure import Cases, Measure, queuekit_only
from benchmarks.trial import Trial

CASES = {
    "never": "no notifications",
    "after": "after the commit (queuekit)",
    "inside": "inside the transaction",
}
# A NOTIFY holds its lock through the flush, so a fast disk would hide what it costs.
DISKS = {"This disk": 0, "5 ms flush": 5000}
ROUNDS, SECONDS = 3, 1.0


def run(trial: Trial) -> Cases:
    # One process plays every case, because the server takes only so many connections.
    shop = trial.start_shop({"BENCH_JOB": "empty"})
    cases, stored = {}, 0
    for disk, delay in DISKS.items():
        shop("delay_flushes", delay)
        stored += shop("crowd", SECONDS / 2, "after")[0]
        rates: dict[str, list[float]] = {notify: [] for notify in CASES}
        turns = deque(CASES)
        for _ in range(max(1, round(ROUNDS * trial.scale))):
            turns.rotate()
            for notify in turns:
                orders, elapsed = shop("crowd", SECONDS, notify)
                rates[notify].append(orders / elapsed)
                stored += orders
        for notify, own in rates.items():
            shares = (100 * a / b for a, b in zip(own, rates["never"], strict=True))
            cases[f"{disk}, {CASES[notify]}"] = (median(own), median(shares))
    trial.expect_stored(stored, shop)
    return cases


NOTIFY = Measure(
    "notify",
    "100 concurrent transactions, by when they notify",
    run,
    lambda contender, store: queuekit_only(contender, store) and store == "postgres",
    unit="commits/s",
    columns=("Commits/s", "% of no notifications"),
)
