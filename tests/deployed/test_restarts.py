import sqlite3
import time
from contextlib import closing

import pytest

from tests.deployed.traffic import Traffic
from tests.support import wait_until


@pytest.mark.stores("redis", "postgres", "mariadb", "pgbouncer", "mysql57", "mysql84")
def test_a_running_job_and_a_delay_last_through_a_restart(own_store, make_app):
    app, server = make_app(own_store.env), own_store.server
    worker = app.worker(lease=300)
    running = app.send("gated")
    app.wait_for(1, event="start")
    due = time.time() + 3
    delayed = app.send("quick", {"delay": 3})
    server.stop()
    if own_store.name == "pgbouncer":
        server.postgres.restart()
    app.open()
    worker.wait_for_output("keeps trying")
    server.start()

    assert app.wait_for(1, id=delayed)[0]["time"] >= due
    app.wait_until_empty()
    assert [record["id"] for record in app.records(event="end")] == [running, delayed]
    assert worker.stop() == 0


@pytest.mark.stores("pgbouncer")
def test_work_goes_on_when_postgres_restarts_behind_the_pooler(own_store, make_app):
    app = make_app(own_store.env)
    assert "poll" in next(each.text for each in app.backend.diagnose() if each.topic == "wake-up")
    traffic = Traffic(app)
    own_store.server.postgres.restart()
    traffic.wait_until_flowing()
    traffic.finish()


@pytest.mark.stores("sqlite")
def test_a_write_lock_that_outlasts_the_busy_timeout_is_survived(store, make_app):
    app = make_app(store.env | {"DATABASE_TIMEOUT": "1"})
    traffic = Traffic(app, lease=30)
    app.send("gated")
    app.wait_for(1, event="start")
    with closing(sqlite3.connect(store.server.path, timeout=60)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        app.open()
        traffic.worker.wait_for_output("stays locked")
        wait_until(lambda: any("stays locked" in r["text"] for r in app.records(event="error")))
    traffic.wait_until_flowing()
    traffic.finish()
