"""`--balance` and `--reload`."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuekit.contracts import Counts
from queuekit.worker.supervisor.reserving.balance import Scale, pick, weigh
from tests.support import wait_until

pytestmark = pytest.mark.stores("redis")


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from("abcde"), st.floats(0.001, 1e6), min_size=1), st.integers(5, 99)
)
def test_slots_that_free_up_one_by_one_go_by_weight_and_starve_nobody(weights, slots):
    held = Counter()
    for _ in range(slots):
        queue, count = pick(list(weights), held, weights, 1)
        held[queue] += count
    assert held.total() == slots
    for queue, weight in weights.items():
        assert held[queue] >= 1
        assert abs(held[queue] - slots * weight / sum(weights.values())) <= len(weights)


def test_a_queue_weighs_by_its_work_and_its_wait():
    counts = {"short": Counts(100), "long": Counts(100), "old": Counts(100, 0, 0, 0, 600)}
    weights = weigh(counts | {"empty": Counts()}, {"short": 1, "long": 10, "old": 1})
    assert weights.keys() == counts.keys()
    assert weights["short"] < weights["old"] < weights["long"] == 10 * weights["short"]


def test_the_pool_doubles_while_jobs_wait_and_shrinks_to_what_is_used():
    scale = Scale(1, 6, 2)
    assert [scale.sample(2 * scale.size, jobs_wait=True) for _ in range(8)] == [
        1,
        2,
        2,
        4,
        4,
        6,
        6,
        6,
    ]
    assert [scale.sample(3, jobs_wait=False) for _ in range(12)] == [6] * 11 + [2]
    assert [scale.sample(0, jobs_wait=False) for _ in range(12)][-1] == 1


def running(app):
    return {queue: counts.running for queue, counts in app.backend.counts().items()}


def test_simple_splits_the_slots_evenly(app):
    app.send_many("gated", [{}] * 50, queue="a")
    app.send_many("gated", [{}] * 10, queue="b")
    app.worker("--queue", "a,b", "--balance", "simple", "--concurrency", 8)
    app.wait_for(8)
    assert running(app) == {"a": 4, "b": 4}


def test_auto_follows_a_burst_and_returns(app):
    def share_of_burst():
        latest = app.records(event="start")[-40:]
        return sum(record["n"] for record in latest) / 40

    app.send_many("sleep", [{"seconds": 0.2}] * 3000, queue="steady")
    worker = app.worker("--balance", "auto", "--processes", 2, "--concurrency", 5)
    wait_until(lambda: len(worker.runners()) == 2)
    app.send_many("sleep", [{"seconds": 0.2, "n": 1}] * 30_000, queue="burst")
    wait_until(lambda: 0.75 <= share_of_burst() < 1, 30)
    app.cli("clear", "--queue", "burst", "--force")
    wait_until(lambda: running(app) == {"steady": 10})
    app.backend.pause("steady", None)
    wait_until(lambda: len(worker.runners()) == 1)


def test_reload_waits_for_code_that_loads_and_follows_changes(app):
    source = "import ledger, queuekit\n@queuekit.job(name='jobs.version')\ndef version(): {}"
    app.project.write("more.py", source.format("1 +"))
    worker = app.worker("--reload", "--import", "more")
    worker.wait_for_output("SyntaxError")
    app.project.write("more.py", source.format("ledger.record(version=1)"))
    app.send("version")
    runner = app.wait_for(1, version=1)[0]["pid"]
    app.project.write("more.py", source.format("ledger.record(version=22)"))
    wait_until(lambda: runner not in worker.runners())
    app.send("version")
    app.wait_for(1, version=22)
    assert worker.stop() == 0
