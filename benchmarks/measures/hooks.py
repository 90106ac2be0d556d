"""The CPU time that following transactions adds to an application's ordinary queries."""

from statistics import median

from benchmarks.measure import Cases, Measure, queuekit_only
from benchmarks.trial import Trial

KINDS = (
    "Session read",
    "Session write",
    "Core read",
    "Core write",
    "Session begin, write and commit",
)
ROUNDS, QUERIES = 40, 50


def run(trial: Trial) -> Cases:
    plain, hooked = trial.start_shop({}), trial.start_shop({"BENCH_JOB": "empty"})
    plain("orders", 1, 0)
    hooked("orders", 1, 1)  # Whatever is loaded at the first dispatch is now in place.
    trial.expect_stored(1, hooked)
    cases = {}
    for kind in KINDS:
        pairs = [
            (1e6 * plain("queries", kind, QUERIES), 1e6 * hooked("queries", kind, QUERIES))
            for _ in range(max(1, round(ROUNDS * trial.scale)))
        ]
        added = median(with_hooks - without for without, with_hooks in pairs)
        cases[kind] = (added, *map(median, zip(*pairs, strict=True)))
    return cases


HOOKS = Measure(
    "hooks",
    "The hooks on ordinary queries",
    run,
    lambda contender, store: queuekit_only(contender, store) and store == "sqlite",
    unit="µs",
    columns=("Added, µs of CPU", "Without queuekit", "With queuekit"),
)
