"""What workers add up, in the store and for Prometheus."""

import time
from urllib.request import urlopen

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from queuekit import metrics
from queuekit.metrics import Figures, quantile
from queuekit.testing import MemoryBackend
from tests.servers.ports import Port
from tests.support import wait_until


def summed(backend, period):
    whole = {}
    for bucket in metrics.read(backend, period, time.time()).values():
        metrics.merge(whole, bucket)
    return whole


def test_workers_add_up_counts_and_times(app):
    app.send_many("sleep", [{"seconds": 0.05}] * 5, queue="slow", at=time.time() - 100)
    app.send_many("quick", [{}] * 3000)
    app.send("flaky", failures=99)
    workers = [app.worker("--stop-when-empty") for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    for period in metrics.SPANS:
        seen = summed(app.backend, period)
        assert {series: (f.done, f.retried, f.failed) for series, f in seen.items()} == {
            ("default", "jobs.quick"): (3000, 0, 0),
            ("default", "jobs.flaky"): (0, 2, 1),
            ("slow", "jobs.sleep"): (5, 0, 0),
        }
        slow = seen["slow", "jobs.sleep"]
        assert quantile(slow.run, 0.5) > 0.045
        assert 90 < quantile(slow.wait, 0.5) < 300


def test_each_job_has_its_own_wait_and_a_rare_one_is_timed(app):
    app.send_many("quick", [{}] * 1500, at=time.time() - 3000)
    app.send_many("ignoring", [{"text": ""}] * 60, priority=10)
    app.send("sleep", {"at": time.time() - 30_000}, seconds=0.02)
    app.drain("--concurrency", 20)
    seen = {name: figures for (_, name), figures in summed(app.backend, "day").items()}
    assert quantile(seen["jobs.ignoring"].wait, 1) < 300
    assert quantile(seen["jobs.quick"].wait, 0.5) == pytest.approx(3000, rel=0.2)
    assert quantile(seen["jobs.sleep"].wait, 0.5) == pytest.approx(30_000, rel=0.1)
    assert quantile(seen["jobs.sleep"].run, 0.5) > 0.018
    assert [sum(each.run.values()) for each in seen.values()] == [f.done for f in seen.values()]


def test_metrics_are_bounded_in_names_and_in_time():
    now = 1e9
    store = MemoryBackend(lambda: now)
    for minute in range(0, 3000, 7):
        now = 1e9 + 60 * minute
        many = {
            (f"q{n % 300}", f"job{minute}.{n}"): Figures(1) for n in range(20 + 400 * (minute < 9))
        }
        assert metrics.add(store, many, now)
        (latest,) = list(metrics.read(store, "hour", now).values())[-1:] if minute < 9 else [many]
        assert metrics.total(latest.values()).done == len(many)
        assert len(latest) <= 2 * metrics.MOST_SERIES + 1
    assert len(store.read_records("history")) <= 61 + 73


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(1e-5, 1e5), min_size=1))
def test_a_median_is_within_a_tenth(times):
    figures = Figures()
    metrics.count_times(figures.run, times)
    assert sum(figures.run.values()) == len(times)
    assert quantile(figures.run, 0.5) == pytest.approx(
        sorted(times)[(len(times) - 1) // 2], rel=0.1
    )


@pytest.mark.stores("redis")
def test_metrics_are_served_and_a_taken_port_is_reported(app, request):
    def samples():
        with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}

    claim = Port()
    request.addfinalizer(claim.release)
    port = claim.number
    app.send_many("quick", [{}] * 100)
    app.send("giving_up")
    app.send("quick", {"queue": "@side:default", "delay": 600})
    app.worker("--metrics-port", port)
    app.wait_for_counts(0, 0, 0, 1)
    wait_until(lambda: samples()["queuekit_store_up",])
    seen = samples()
    assert seen["queuekit_runs_total", "default", "done", "jobs.quick"] == 100
    assert seen["queuekit_runs_total", "default", "failed", "jobs.giving_up"] == 1
    assert seen["queuekit_run_seconds_count", "default", "jobs.quick"] > 0
    assert seen["queuekit_jobs", "default", "failed"] == 1
    assert not [key for key in seen if "@side:default" in key]
    second = app.cli("work", "--metrics-port", port, check=False)
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert "Cannot serve metrics" in second.stderr
