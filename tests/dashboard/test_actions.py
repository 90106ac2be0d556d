import threading
from unittest.mock import Mock

import pytest
from queuekit.lifecycle.tallies import BATCH

import queuekit
from queuekit.admin import bulk
from queuekit.dashboard import chores
from queuekit.liveness.heartbeats import CANCEL
from tests.support import wait_until

from .conftest import Page

sqlite = pytest.mark.stores("sqlite")


def test_one_job_is_retried_forgotten_or_cancelled(web):
    first, second = web.fail(2)
    assert "Retried 1 job." in web.press(web.get(f"/jobs/{first}"), "Retry").text

    question = web.press(web.get(f"/jobs/{second}"), "Forget")
    assert web.counts() == (1, 0, 0, 1)
    assert "Deleted 1 job." in web.press(question, "Yes, forget").text
    assert "no longer among the failed" in web.press(question, "Yes, forget").text

    question = web.press(web.get("/jobs"), "Cancel")
    assert "Cancelled 1 job." in web.press(question, "Yes, cancel").text
    assert web.counts() == (0, 0, 0, 0)


def test_a_queue_is_paused_resumed_and_cleared(web):
    web.push(3)
    web.push(delay=900)
    web.fail()
    page = web.press(web.get("/queues"), "Pause")
    assert web.backend.survey().paused == {"default"}
    page = web.press(page, "Resume")
    assert not web.backend.survey().paused

    question = web.press(page, "Clear")
    assert "Clear 4 waiting jobs from default?" in question.text
    assert "Deleted 4 jobs." in web.press(question, "Yes, clear").text
    assert web.counts() == (0, 0, 0, 1)


@pytest.mark.parametrize(
    ("state", "action", "left"),
    [
        ("failed", "Retry", (12, 0, 0, 6)),
        ("failed", "Forget", (0, 0, 0, 6)),
        ("ready", "Cancel", (6, 0, 0, 0)),
    ],
)
def test_all_that_match_are_changed_and_no_others(web, monkeypatch, state, action, left):
    monkeypatch.setattr(bulk, "BATCH_JOBS", 5)
    add = web.fail if state == "failed" else web.push
    spared = []
    for _ in range(6):
        add(2, arguments={"tenant": "acme"})
        spared += add(arguments={"tenant": "other"})
    spared += add(arguments={"tenant": "acme"}, queue="mail")

    page = web.get("/jobs", state=state, queue="default", q="acme")
    question = web.press(page, f"{action} matching")
    assert f"{action} 12 matching {state} jobs in default?" in question.text
    assert "ed 12 jobs." in web.press(question, f"Yes, {action.lower()}").text
    assert web.counts() == left
    assert [job.state for job in web.backend.find(spared)] == [state] * 7


@sqlite
def test_running_jobs_are_asked_to_stop(web):
    ids = web.push(2)
    web.backend.reserve("default", 2, "token", 300)
    question = web.press(web.get("/jobs", state="running"), "Cancel all")
    assert "Cancelled 2 jobs." in web.press(question, "Yes, cancel").text
    assert web.backend.survey().signals.keys() == {CANCEL + id for id in ids}


def test_a_batch_is_listed_and_cancelled(web):
    @queuekit.job
    def resize(n: int): ...

    batch = queuekit.batch([resize.bind(n) for n in range(3)]).dispatch()
    member = web.get(f"/jobs/{web.get('/jobs').jobs[0]}")
    assert f"Batch {batch.id}" in member.text
    page = web.get("/batches")
    assert f"{batch.id} running 3 3 0 0 0" in page.text
    assert "Cancelled the batch." in web.press(web.press(page, "Cancel"), "Yes, cancel").text
    assert web.counts() == (0, 0, 0, 0)


@sqlite
def test_one_batch_is_shown_without_reading_the_others(web, monkeypatch):
    @queuekit.job
    def resize(n: int): ...

    wanted, other = (queuekit.batch([resize.bind(1)]).dispatch() for _ in range(2))
    monkeypatch.setattr(web.backend, "read_records", reads := Mock(wraps=web.backend.read_records))
    text = web.get("/batches", id=wanted.id).text
    assert f"{wanted.id} running 1 1 0 0 0" in text and other.id not in text
    assert [call.args for call in reads.mock_calls if BATCH in call.args] == [(BATCH, [wanted.id])]
    assert "No such batch" in web.get("/batches", id="not an id").text


@sqlite
def test_a_long_change_shows_its_progress_and_can_be_stopped(web, monkeypatch):
    monkeypatch.setattr(chores, "_PATIENCE", 0)
    monkeypatch.setattr(bulk, "BATCH_JOBS", 2)
    web.fail(5)
    store, go_on = web.backend, threading.Event()
    revive = store.revive
    monkeypatch.setattr(store, "revive", lambda *jobs: go_on.wait(60) and revive(*jobs))

    page = Page(web.client.post("/do/retry-all?state=failed"))
    assert "Retried 0 jobs so far" in page.text
    assert web.client.post("/do/clear?queue=default").status_code == 409
    web.client.post(page.target("Stop"))
    go_on.set()
    wait_until(lambda: "Retried 2 jobs, and then stopped as asked." in web.get("/").text)
    assert web.counts() == (2, 0, 0, 3)
    assert "Retried" not in web.press(web.get("/queues"), "Dismiss").text


@sqlite
def test_an_incomplete_request_changes_nothing(web):
    web.push()
    web.fail()
    for path in ("forget", "forget-all", "forget-all?state=ready", "clear", "clear?queue=@x"):
        assert web.client.post(f"/do/{path}").status_code == 400
    assert web.client.post("/do/explode").status_code == 404
    assert web.client.get("/do/clear?queue=default").status_code == 404
    assert web.counts() == (1, 0, 0, 1)
