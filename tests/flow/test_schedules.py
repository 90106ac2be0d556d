"""Cron jobs in stores and workers, and `queuekit schedule`."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from queuekit import ConnectionFailed
from queuekit.contracts.spec import JobSpec, Target
from queuekit.ids import derived_id
from queuekit.workflows.schedules import dispatch_due, last_tick

HOURLY = JobSpec(Target("report"), cron="0 * * * *")
NOON = datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp()
YEAR = 365 * 86400
YEARLY = 'define("yearly", cron="0 0 1 1 *", timezone="Asia/Tokyo", queue="reports")\n'


def test_racing_and_dying_tickers_store_one_job_for_each_tick(app):
    def die(writes):
        raise ConnectionFailed("it died after its push")

    store = app.backend
    dying = SimpleNamespace(read_records=store.read_records, settle=store.settle, write_records=die)

    def tick(store, now):
        with suppress(ConnectionFailed):
            dispatch_due(store, HOURLY, now)

    assert not dispatch_due(store, HOURLY, NOON + 1)
    assert last_tick(store, HOURLY) is None
    chance = random.Random(28)
    with ThreadPoolExecutor(5) as tickers:
        for hour in range(1, 13):
            times = [NOON + hour * 3600 + chance.uniform(-2, 2) for _ in range(4)]
            stores = chance.choices([store, dying], k=5)
            list(tickers.map(tick, stores, [*times, NOON + hour * 3600]))
            tick(store, NOON + hour * 3600 + 3)
            assert app.counts()[0] == hour
    assert last_tick(store, HOURLY) == NOON + 12 * 3600


def test_a_clock_that_was_far_ahead_does_not_silence_a_schedule(memory):
    every_second = JobSpec(Target("report"), cron="* * * * * *")
    dispatch_due(memory, every_second, NOON + YEAR)
    assert any(dispatch_due(memory, every_second, NOON + n + 1e-7) for n in range(2))
    assert last_tick(memory, every_second) <= NOON + 1


def test_five_workers_killed_at_random_run_one_job_a_tick_beside_a_bad_schedule(app, install):
    more = 'define("bad", cron="* * * * * *", connection="nowhere")\n'
    install(app, more + 'define("tick", cron="* * * * * *")\n')
    began, chance = int(time.time()), random.Random(28)
    workers = [app.worker(lease=2) for _ in range(5)]
    for worker in workers:
        worker.wait_for_output("The schedule of jobs.bad cannot be kept", 150)
    for worker in chance.sample(workers, 4):
        app.wait_for(len(app.records(event="start")) + 1, event="start")
        worker.kill()
    app.wait_for(len(app.records(event="start", attempt=1)) + 4, event="start", attempt=1)

    starts = app.records(event="start")
    assert len({(each["id"], each["attempt"]) for each in starts}) == len(starts)
    ticks = {
        derived_id("cron", name, float(second)): second
        for name in ("jobs.tick", "jobs.tick_async")
        for second in range(began, int(time.time()) + 1)
    }
    assert all(ticks[each["id"]] <= each["time"] for each in starts)
    assert {each["job"] for each in starts} == {"tick", "tick_async"}


@pytest.mark.stores("redis", "sqlite")
def test_after_downtime_a_missed_tick_runs_once_also_if_it_is_pushed_again(app, install):
    jobs = install(app, YEARLY + 'define("keyed", cron="@yearly", unique=True, concurrency=1)\n')
    for job in (jobs.yearly, jobs.keyed_async):
        dispatch_due(app.backend, job.handler.spec, time.time() - 5 * YEAR)
    stale = app.backend.read_records("cron")
    app.drain()
    slow = SimpleNamespace(
        read_records=lambda *_: stale,
        settle=app.backend.settle,
        write_records=app.backend.write_records,
    )
    assert dispatch_due(slow, jobs.yearly.handler.spec, time.time())
    assert not app.backend.counts()
    app.drain()
    ran = sorted((each["job"], each["queue"]) for each in app.records(event="start"))
    assert ran == [("keyed_async", "default"), ("yearly", "reports")]
    assert not app.backend.counts()


@pytest.mark.stores("sqlite")
def test_the_schedule_command(app, install):
    assert "No job has a schedule" in app.cli("schedule").stdout
    spec = install(app, YEARLY + "print('imported')\n").yearly.handler.spec
    for now in (NOON - YEAR, NOON):
        dispatch_due(app.backend, spec, now)
    ticked, new = json.loads(app.cli("schedule", "--json", "--next", 2).stdout)
    year = datetime.fromtimestamp(time.time() + 9 * 3600, UTC).year
    assert ticked == {
        "name": "jobs.yearly",
        "cron": "0 0 1 1 *",
        "timezone": "Asia/Tokyo",
        "queue": "reports",
        "connection": "database",
        "next_runs": [f"{year + n}-01-01T00:00:00+09:00" for n in (1, 2)],
        "last_tick": "2026-01-01T00:00:00+09:00",
        "error": None,
    }
    assert new["last_tick"] is None

    install(app, YEARLY + 'define("bad", cron="@daily", connection="nowhere")\n')
    shown = app.cli("schedule", check=False)
    assert "Thu 2026-01-01 00:00 JST" in shown.stdout
    assert (shown.returncode, shown.stderr.count("\n")) == (1, 1)
    assert "nowhere" in shown.stderr
