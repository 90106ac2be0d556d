"""The plain drain beside that of the last release without a history, in one run."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.conditions.bench import Rows, fresh, rate_of
from benchmarks.stores import Server
from tests.support import released

JOBS, ROUNDS = 200_000, 5
LOAD = f"import jobs, queuekit; queuekit.dispatch_many(map(jobs.numbered.bind, range({JOBS})))"


def measure(server: Server) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        versions = {
            f"Commit {released.FORMAT_1}": released.extract(released.FORMAT_1, Path(folder)),
            "Now, with history": {},
        }
        rates: dict[str, list[float]] = {title: [] for title in versions}
        for turn in range(ROUNDS):
            for title in list(versions)[:: -1 if turn % 2 else 1]:
                rates[title].append(drain(server, versions[title]))
    before, now = medians = [statistics.median(each) for each in rates.values()]
    for title, median in zip(versions, medians, strict=True):
        yield f"{title}: jobs/s", f"{round(median, -2):,.0f}"
    yield "Share of the earlier rate", f"{now / before:.0%}"


def drain(server: Server, env: dict[str, str]) -> float:
    """Each version makes its own store, fills it and drains it."""
    with fresh(server) as app:
        app.project.python(LOAD, env=env)
        app.drain("--quiet", env=env)
        reports = app.records()
    if sum(each["jobs"] for each in reports) != JOBS:
        raise SystemExit(f"Not exactly {JOBS} jobs ran.")
    return rate_of(reports)
