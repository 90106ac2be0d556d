"""Schedules in real stores and workers, and `queuekit schedule`."""

import json
import random
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from sqlalchemy.orm import Session

import queuekit
from queuekit.contracts.queues import SCHEDULES
from queuekit.ids import derived_id
from queuekit.settings.connections import configuration
from queuekit.workflows.schedules import reading
from tests.support import wait_until
from tests.transactions.programs import Undo
from tests.transactions.shop import insert, on

YEAR = 365 * 86400
YEARLY = 'define("yearly", cron="0 0 1 1 *", timezone="Asia/Tokyo", queue="reports")\n'


def ticking(**options):
    """The source of one job with these options."""
    return f"""
@job(name="jobs.tick", **{options!r})
def tick():
    now = current_job()
    ledger.record(event="tick", id=now.id, queue=now.queue, tick=now.scheduled_at.timestamp())
"""


def ticks(app, **matching):
    """One for each job, however often it has run."""
    return sorted({each["id"]: each["tick"] for each in app.records(**matching)}.values())


def wait_for_more(app, count, **matching):
    app.wait_for(len(app.records(**matching)) + count, **matching)


def assert_one_job_a_tick(times, every):
    assert all(later - earlier > every * 0.99 for earlier, later in pairwise(times)), times


@pytest.mark.stores("default", "cluster")
def test_workers_killed_at_random_make_one_job_a_tick_beside_a_bad_schedule(app, install):
    bad = 'define("bad", cron="* * * * * *", connection="nowhere")\n'
    jobs = install(app, bad + ticking(cron="* * * * * *"))
    queuekit.schedule("own", jobs.single.bind("b", 7), every=0.2)
    workers = [app.worker(lease=2) for _ in range(4)]
    for worker in workers:
        worker.wait_for_output("The schedule of jobs.bad cannot be kept", 150)
    for worker in random.Random(28).sample(workers, 3):
        wait_for_more(app, 1, event="tick")
        worker.kill()
    wait_for_more(app, 2, event="tick")
    wait_for_more(app, 2, event="end", n=7)

    assert all(each["tick"] <= each["time"] + 1e-3 for each in app.records())
    assert all(tick % 1 == 0 for tick in ticks(app, event="tick"))
    assert_one_job_a_tick(ticks(app, event="tick"), 1)
    assert_one_job_a_tick(ticks(app, event="start"), 0.2)


def test_a_rolling_deploy_that_changes_the_queue_doubles_no_tick(app, install):
    install(app, ticking(every=0.3, queue="old"))
    old = app.worker("--queue", "old,new")
    app.wait_for(2, queue="old")
    app.project.write(
        "jobs.py", "import ledger\nfrom queuekit import *" + ticking(every=0.3, queue="new")
    )
    new = app.worker("--queue", "old,new")
    app.wait_for(4, queue="new")
    assert max(ticks(app, queue="old")) < min(ticks(app, queue="new"))

    assert new.stop() == 0  # It is rolled back.
    wait_for_more(app, 2, queue="old")
    assert_one_job_a_tick(ticks(app), 0.3)
    assert old.running


@pytest.mark.stores("redis", "sqlite")
def test_a_schedule_in_code_ticks_only_while_a_worker_declares_it(app, install):
    install(app, ticking(every=0.2))
    declaring = app.worker()
    app.wait_for(1, event="tick")
    install_without = (app.project.path / "jobs.py").read_text().partition('@job(name="jobs.tick"')
    app.project.write("jobs.py", install_without[0])
    app.worker("--queue", "other").wait_for_output("other")
    assert declaring.stop() == 0
    wait_until(lambda: reading.entry(app.backend, "jobs.tick").is_dormant)
    assert app.backend.survey().waits[SCHEDULES] > 3600


@pytest.mark.stores("redis", "postgres")
def test_a_worker_whose_clock_is_ahead_changes_no_tick(app, install):
    install(app, ticking(cron="* * * * * *"))
    ahead = app.project.spawn("""
        import time
        real = time.time
        time.time = lambda: real() + 1800
        from queuekit.cli import main
        main(["work", "--processes", "1"])
    """)
    app.wait_for(2, event="tick")
    assert ahead.stop() == 0
    app.worker()
    wait_for_more(app, 2, event="tick")
    assert all(each["tick"] <= each["time"] + 1e-3 for each in app.records())


@pytest.mark.stores("sqlite", "postgres")
def test_a_move_by_the_documented_steps_doubles_no_tick(store, beside_redis, make_app, install):
    app = make_app(beside_redis)
    jobs = install(app, ticking(cron="* * * * * *"))
    queuekit.schedule("own", jobs.plain.options(connection="database").bind(), every=0.5)
    queuekit.schedule("paused", jobs.plain.options(connection="database").bind(n=9), every=3600)
    app.cli("schedule", "pause", "paused", env=store.env)
    old = app.worker(env=store.env)
    app.wait_for(2, event="tick")

    assert "tick 3 schedules" in app.cli("move", "--from", "database", "--to", "redis").stderr
    app.worker()
    wait_for_more(app, 3, event="tick")
    (left,) = queuekit.schedules(connection="database")
    assert left.paused and "It was moved to redis://" in left.error
    assert old.stop() == 0
    app.cli("move", "--from", "database", "--to", "redis")
    wait_for_more(app, 2, event="tick")

    assert_one_job_a_tick(ticks(app, event="tick"), 1)
    assert_one_job_a_tick(ticks(app, event="start"), 0.5)
    moved = {each.id: each.paused for each in queuekit.schedules()}
    assert moved == {"jobs.tick": False, "own": False, "paused": True}

    app.cli("move", "--from", "redis", "--to", "database")
    back = {each.id: each.paused for each in queuekit.schedules(connection="database")}
    assert back == {"own": False, "paused": True}
    assert not reading.entry(configuration().connection("database").backend, "jobs.tick").moved_to


@pytest.mark.stores("default", "cluster")
def test_a_tick_is_skipped_while_the_last_job_is_unfinished(app, jobs):
    app.worker("--concurrency", 3)
    queuekit.schedule("slow", jobs.plain.bind(gate="gate"), every=0.1, overlap="skip")
    (first,) = app.wait_for(1, event="start")
    wait_until(lambda: queuekit.schedules()[0].last_tick.timestamp() > first["tick"] + 0.5)
    assert len(app.records(event="start")) == 1
    app.open()
    app.wait_for(3, event="end")
    assert not app.records(event="overlap")


@pytest.mark.stores("default", "cluster")
def test_many_schedules_are_listed_once_each_before_and_while_they_tick(app, jobs):
    ids = [f"user:{n:04}" for n in range(1200)]
    for n, id in enumerate(ids):
        queuekit.schedule(id, jobs.plain.options(queue=f"idle{n % 3}").bind(n=n), every=0.5)
    assert sorted(each.id for each in queuekit.schedules()) == ids
    app.worker("--queue", "default")
    while sum(app.counts(f"idle{n}")[0] for n in range(3)) < 2 * len(ids):
        assert sorted(each.id for each in queuekit.schedules()) == ids


@on("postgres-same", "mariadb-same", "sqlite-same", "postgres-redis", "sqlite-bare")
def test_a_change_joins_the_transaction(shop):
    def change(order, work, fails):
        with suppress(Undo), Session(shop.engine) as session, session.begin():
            session.execute(insert(order))
            work()
            if fails:
                raise Undo
        return [each.id for each in queuekit.schedules()]

    def schedule():
        queuekit.schedule("receipt", shop.receipt.bind(1), every=60)

    assert change(1, schedule, fails=True) == []
    assert change(1, schedule, fails=False) == ["receipt"]
    assert change(2, lambda: queuekit.unschedule("receipt"), fails=True) == ["receipt"]
    assert change(2, lambda: queuekit.unschedule("receipt"), fails=False) == []


@pytest.mark.stores("redis", "sqlite")
def test_the_tick_that_a_worker_of_format_1_missed_runs_once(app, install):
    install(app, YEARLY + 'define("keyed", cron="@yearly", unique=True, concurrency=1)\n')
    checkpoint = json.dumps([time.time() - 5 * YEAR, True]).encode()
    for key in (
        ("jobs.yearly", "0 0 1 1 *", "Asia/Tokyo"),
        ("jobs.keyed_async", "0 0 1 1 *", "UTC"),
    ):
        app.backend.write_record("cron", derived_id(*key), checkpoint, None)
    app.drain()
    app.drain()
    ran = sorted((each["job"], each["queue"]) for each in app.records(event="start"))
    assert ran == [("keyed_async", "default"), ("yearly", "reports")]
    assert (list(app.backend.counts()), app.backend.read_records("cron")) == ([SCHEDULES], {})


@pytest.mark.stores("redis")
def test_a_store_that_has_lost_its_data_gets_the_schedules_from_code_again(
    own_store, make_app, install
):
    app = make_app(own_store.env)
    install(app, ticking(every=0.2))
    app.worker()
    app.wait_for(1, event="tick")
    own_store.server.execute("FLUSHALL")
    wait_for_more(app, 3, event="tick")


@pytest.mark.stores("sqlite")
def test_the_schedule_command(app, install):
    assert "No job has a schedule" in app.cli("schedule").stdout
    jobs = install(app, YEARLY + "print('imported')\n")
    key = derived_id("jobs.yearly", "0 0 1 1 *", "Asia/Tokyo")
    app.backend.write_record("cron", key, json.dumps([time.time() - 2 * YEAR, True]).encode(), None)
    app.drain()
    ticked, new = json.loads(app.cli("schedule", "--json", "--next", 2).stdout)
    year = datetime.fromtimestamp(time.time() + 9 * 3600, UTC).year
    assert ticked == {
        "id": "jobs.yearly",
        "name": "jobs.yearly",
        "source": "code",
        "arguments": {},
        "cron": "0 0 1 1 *",
        "every": None,
        "timezone": "Asia/Tokyo",
        "overlap": "allow",
        "queue": "reports",
        "connection": "database",
        "paused": False,
        "error": None,
        "next_runs": [f"{year + n}-01-01T00:00:00+09:00" for n in (1, 2)],
        "last_tick": f"{year}-01-01T00:00:00+09:00",
    }
    assert new["last_tick"] is None

    queuekit.schedule("digest:7", jobs.plain.bind(n=7), every=5400)
    assert "Paused the schedule" in app.cli("schedule", "PAUSE", "digest:7").stdout
    (row,) = [line for line in app.cli("schedule").stdout.splitlines() if "digest:7" in line]
    assert "every 90 min" in row and "paused" in row
    assert app.job(json.loads(app.cli("schedule", "run", "digest:7", "--json").stdout)["job"])
    app.cli("schedule", "remove", "digest:7")
    for command, message in {
        "resume digest:7": "has no schedule 'digest:7'",
        "remove jobs.yearly": "declared by its @job",
        "puase jobs.yearly": "Did you mean",
        "pause": "Give an action and a schedule's id",
    }.items():
        assert message in app.cli("schedule", *command.split(), check=False).stderr

    install(app, YEARLY + 'define("bad", cron="@daily", connection="nowhere")\n')
    shown = app.cli("schedule", check=False)
    assert f"{year}-01-01 00:00 JST" in shown.stdout
    assert (shown.returncode, shown.stderr.count("\n")) == (1, 1)
    assert "nowhere" in shown.stderr
