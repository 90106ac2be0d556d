"""The history as real workers write it, read through the command line."""

import json
import time

import pytest

from tests.history.conftest import Writer, job
from tests.support import wait_until

pytestmark = pytest.mark.stores("default")


def show(app, id):
    return json.loads(app.cli("show", id, "--json").stdout)


def test_a_record_has_every_run_with_its_worker(app):
    id = app.send("flaky", failures=2)
    app.backend.reserve("default", 1, "lost", 600)
    app.backend.reclaim("default", "lost", crashed=True)
    app.drain("--id", "web-1")
    shown = show(app, id)
    assert (shown["state"], shown["attempts"]) == ("succeeded", 3)
    lost, failed, returned = shown["attempt_list"]
    assert (lost["outcome"], lost["started"]) == ("lost", None)
    assert failed["error"] == "ValueError: attempt 2 went wrong"
    assert failed["worker"] == returned["worker"] == "web-1"
    assert failed["started"] < returned["started"] <= shown["at"]


@pytest.mark.parametrize("terminate", [False, True])
def test_a_cancelled_job_says_whether_it_ran_to_its_end(app, terminate):
    id = app.send("gated")
    app.worker()
    wait_until(app.records)
    app.cli("cancel", id)
    assert "running, and being cancelled" in app.cli("show", id).stdout
    app.cli("cancel", "--terminate", id) if terminate else app.open()
    app.wait_until_empty()
    shown = show(app, id)
    assert (shown["state"], shown["ran_to_end"]) == ("cancelled", not terminate)
    assert shown["attempts"] == 1


def test_a_worker_trims_as_it_writes(app):
    ids = app.send_many("ignoring", [{"text": "a"}] * 6000)
    app.worker("--quiet", env={"QUEUE_HISTORY_BYTES": "64KiB"})
    app.wait_until_empty()
    wait_until(lambda: app.backend.history_size().bytes <= 1 << 16, 20)  # An idle round takes 60 s.
    assert show(app, ids[-1])["state"] == "succeeded"
    assert "reaches back to" in app.cli("show", ids[0], check=False).stderr


@pytest.mark.stores("sqlite")
def test_a_worker_merges_small_blocks(app):
    history = Writer(app.backend)
    history.now = time.time() - 60
    ids = [history.finish(job())[0] for _ in range(20)]
    app.worker()
    wait_until(lambda: len(history.blocks()) == 2)
    assert [record.id for record in history.walk()] == ids[::-1]
