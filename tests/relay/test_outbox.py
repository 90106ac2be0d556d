"""Ordinary workers deliver what a producer left in the outbox."""

import json
import time

import pytest

from queuekit.contracts import Envelope
from queuekit.dispatch.outbox_rows import wrap
from queuekit.ids import new_id
from tests.support import wait_until

pytestmark = pytest.mark.stores("sqlite")


def row(destination="redis", hold=0, **fields):
    job = Envelope(new_id(), **{"queue": "default", **fields}, name="jobs.quick", payload=b"{}")
    return wrap(job, destination, hold)


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_rows_are_relayed_whole_once_their_producers_hold_ends(redis, database, make_app):
    app = make_app(redis.env)
    held, delayed = row(hold=2), row(queue="later", delay=3600, priority=7, headers="{}")
    began = time.time()
    database.push([held, delayed, *(row() for _ in range(998))])
    assert json.loads(app.cli("stats", "--json").stdout)["outbox"]["jobs"] == 1000
    app.drain()
    assert len(app.records()) == len({record["id"] for record in app.records()}) == 999
    assert app.records(id=held.id)[0]["time"] >= began + 2
    job = app.job(delayed.id)
    assert (job.queue, job.state, job.priority, job.headers) == ("later", "delayed", 7, "{}")
    assert job.at == pytest.approx(began + 3600, abs=1)
    assert database.counts() == {}


def test_a_worker_on_the_database_waits_for_the_destination(redis, database, make_app):
    app = make_app(redis.env)
    database.push([sent := row()])
    with redis.proxy() as proxy:
        proxy.refuse()
        worker = app.worker("--connection", "database", env=proxy.env)
        worker.wait_for_output("Cannot relay the jobs that wait to go from the database")
        assert "Outbox: 1 job" in app.cli("stats", env=proxy.env, check=False).stderr
        proxy.heal()
        assert app.wait_until_in("ready", sent.id).attempts is None
    wait_until(lambda: not database.counts())


def test_what_nobody_can_relay_is_reported_and_kept(redis, database, make_app):
    app = make_app(redis.env)
    stray, damaged = row("elsewhere"), row()
    stray.at, damaged.headers = time.time() - 600, "{broken"
    database.push([stray, damaged, row()])
    assert "There is no connection 'elsewhere'" in app.drain().output
    assert len(app.records()) == 1
    assert "for elsewhere. NOT RELAYED for 10" in app.cli("stats").stdout
    assert {job.state for job in database.find([stray.id, damaged.id])} == {"ready", "failed"}
