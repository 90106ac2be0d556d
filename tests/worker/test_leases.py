"""Who holds a job: through long runs, races, freezes and restarts under one `--id`."""

import os
import signal
import time
from collections import Counter

import msgspec
import psutil
import pytest
from msgspec.structs import replace
from sqlalchemy import create_engine, text

from queuekit.contracts import Reserved
from queuekit.liveness.heartbeats import WORKER, read_presences
from queuekit.worker.supervisor.leasing.renewer import batches_of_distinct
from tests.servers.process import is_alive
from tests.support import wait_until

one_store = pytest.mark.stores("redis")
ELSEWHERE = """
    import socket, sys
    from queuekit.cli import main

    socket.gethostname = lambda: "another-machine"
    main(["work", "--processes", "1", "--id", "mail-1"])
"""


def named(app, elsewhere=False):
    if elsewhere:
        return app.project.spawn(ELSEWHERE, env={"QUEUE_VISIBILITY_TIMEOUT_SECONDS": "3600"})
    return app.worker("--id", "mail-1", lease=3600)


def test_a_job_of_ten_leases_runs_once_holding_the_gil_and_after_sigterm(app):
    app.worker("--queue", "default", lease=1.5)
    app.worker("--queue", "default", "--grace", 600, lease=1.5)
    wait_until(lambda: len(read_presences(app.backend)) == 2)
    app.send("hold_gil", seconds=15)
    (start,) = app.wait_for(1)
    holder = psutil.Process(start["pid"]).ppid()
    wait_until(lambda: time.time() > start["time"] + 3)
    os.kill(holder, signal.SIGTERM)
    app.wait_until_empty()
    assert [(each["event"], each["attempt"]) for each in app.records()] == [
        ("start", 1),
        ("end", 1),
    ]


def test_workers_race_for_an_expired_lease_and_for_jobs_due_together(app):
    expired = app.send("quick")
    app.backend.reserve("default", 1, "dead", 0.001)
    app.backend.pause("default", None)
    due = app.send_many("quick", [{}] * 5000, delay=0.001)
    for _ in range(3):
        app.worker()
    wait_until(lambda: len(read_presences(app.backend)) == 3)
    app.backend.pause("default", 0)
    app.wait_until_empty()
    runs = Counter((record["id"], record["attempt"]) for record in app.records())
    assert runs == Counter([(expired, 2), *((id, 1) for id in due)])


def test_a_frozen_worker_changes_nothing_and_stops_its_handlers(app):
    app.project.write(
        "more.py",
        """
        import jobs, ledger, queuekit

        @queuekit.job(name="jobs.doomed")
        def doomed():
            jobs.gated("soon")
            raise queuekit.Fail("too late")

        queuekit.on("failed")(lambda event: ledger.record(failed=event.job.name))
        """,
    )
    once = {"max_attempts": 1}
    ids = [app.send("gated", gate="soon"), app.send("doomed")]
    ids += [app.send("gated", once), app.send("gated_async", once)]
    worker = app.worker("--concurrency", 4, lease=2)
    runner = psutil.Process(app.wait_for(4)[0]["pid"])
    freeze_between_renewals(app, worker)
    app.wait_for_counts(4, 0, 0, 0)
    assert len(app.backend.reserve("default", 4, "rival", 3600).jobs) == 4
    before = [app.job(id) for id in ids]
    app.open("soon")
    app.wait_for(2, event="end")
    worker.signal(signal.SIGCONT)
    wait_until(lambda: not is_alive(runner))
    app.send("quick")
    app.wait_for(1, job="quick")
    assert worker.stop() == 0
    assert [app.job(id) for id in ids] == before
    assert "whose lease was lost" in worker.output
    assert not app.records(failed="jobs.gated") + app.records(failed="jobs.gated_async")


def freeze_between_renewals(app, worker):
    """A process that is frozen inside a transaction keeps its locks, which is another matter."""
    held = app.backend.browse("default", "running", 0, 1)[0]
    wait_until(lambda: app.job(held.id).at > held.at)
    worker.signal(signal.SIGSTOP)


def test_a_retry_is_never_renewed_beside_its_own_stale_lease():
    jobs = [Reserved(str(n % 1500), "default", f"t{n}", "job", b"") for n in range(1600)]
    jobs.insert(1, replace(jobs[0], token="again"))
    batches = list(batches_of_distinct(jobs))
    assert all(len({job.id for job in batch}) == len(batch) <= 1000 for batch in batches)
    assert sorted(job.token for batch in batches for job in batch) == sorted(j.token for j in jobs)


@pytest.mark.stores("cluster")
def test_a_killed_workers_job_finishes_on_a_cluster(app):
    app.send("gated")
    first = app.worker(lease=2)
    app.wait_for(1)
    first.kill()
    app.open()
    app.worker()
    assert app.wait_for(1, event="end")[0]["attempt"] == 2
    app.wait_until_empty()


def test_a_restart_takes_back_its_own_jobs_first_here_or_elsewhere(app):
    id, others = app.send("gated"), app.send("quick", {"queue": "other"})
    app.backend.reserve("other", 1, "stranger", 3600)
    for attempt, elsewhere in enumerate((False, False, True), 1):
        worker = named(app, elsewhere)
        start = app.wait_for(attempt)[-1]
        assert (start["id"], start["attempt"]) == (id, attempt)
        worker.kill()
        if attempt == 1:
            app.send("gated")
    assert app.job(others).state == "running"


def test_a_live_predecessor_keeps_its_jobs(app):
    id = app.send("gated")
    named(app)
    app.wait_for(1)
    for elsewhere in (True, False):
        named(app, elsewhere).wait_for_output("Another worker with the id mail-1 is running")
    assert (app.job(id).attempts, len(app.records())) == (None, 1)


@one_store
def test_a_frozen_predecessor_on_this_machine_keeps_its_jobs_and_a_dead_one_does_not(app):
    id = app.send("gated")
    first = named(app)
    app.wait_for(1)
    first.signal(signal.SIGSTOP)
    ((presence, _),) = read_presences(app.backend).values()
    dead = msgspec.json.encode(replace(presence, machine="gone"))
    app.backend.write_record(WORKER, "zzzz", dead, 3600)
    orphan = app.send("quick")
    app.backend.reserve("default", 1, "zzzz0", 3600)
    named(app)
    assert app.wait_for(1, job="quick")[0]["id"] == orphan
    assert (app.job(id).state, app.job(id).attempts) == ("running", None)


@one_store
def test_an_outage_does_not_make_a_predecessor_look_dead(app, store):
    id = app.send("gated")
    with store.proxy() as first, store.proxy() as second:
        app.worker("--id", "mail-1", lease=3600, env=first.env)
        app.wait_for(1)
        first.refuse()
        second.refuse()
        env = second.env | {"QUEUE_VISIBILITY_TIMEOUT_SECONDS": "3600"}
        newcomer = app.project.spawn(ELSEWHERE, env=env)
        newcomer.wait_for_output("Cannot connect")
        second.heal()
        app.send("quick")
        app.wait_for(1, job="quick")
        first.heal()
        newcomer.wait_for_output("Another worker with the id mail-1 is running")
    assert (app.job(id).attempts, len(app.records(id=id))) == (None, 1)


@one_store
def test_a_runner_that_starts_nothing_is_replaced(app):
    app.send("quick")
    app.worker()
    os.kill(app.wait_for(1)[0]["pid"], signal.SIGSTOP)
    app.send("quick")
    first, second = app.wait_for(2)
    assert (second["attempt"], second["pid"] != first["pid"]) == (1, True)


@pytest.mark.stores("postgres", "mariadb")
def test_a_settlement_that_waits_for_a_batch_holds_up_no_renewal(app, store):
    other = app.send("gated")
    batch = app.project.python(
        """
        from jobs import gated
        from queuekit import batch
        print(batch([gated.bind("member")]).dispatch().id)
        """
    ).stdout.strip()
    app.worker("--concurrency", 2, lease=3)
    app.wait_for(2)
    url = store.server.url.replace("postgresql:", "postgresql+psycopg:")
    engine = create_engine(url.replace("mysql:", "mysql+pymysql:"))
    table = f"{store.prefix}{'.' if store.kind == 'postgres' else '_'}jobs"
    # It stands for a worker that has frozen in a transaction.
    with engine.execution_options(isolation_level="READ COMMITTED").begin() as stalled:
        stalled.execute(text(f"SELECT id FROM {table} WHERE id = '{batch}' FOR UPDATE"))
        app.open("member")
        app.wait_for(3)
        lease_end = app.job(other).at
        wait_until(lambda: app.job(other).at > lease_end + 2.5, 15, "three renewals")
    engine.dispose()
