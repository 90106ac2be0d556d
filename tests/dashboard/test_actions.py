import threading

import pytest

from queuekit.admin import bulk
from queuekit.contracts import Wait
from queuekit.dashboard import changes, create_app
from tests.support import wait_until

from .conftest import Page, Visitor

sqlite = pytest.mark.stores("sqlite")


def test_one_job_is_retried_forgotten_run_now_or_cancelled(web):
    first, second = web.fail(2)
    assert f"Retried shop.send ({first})." in web.press(web.get(f"/jobs/{first}"), "Retry").text

    question, stale = (web.press(web.get(f"/jobs/{second}"), "Forget") for _ in range(2))
    assert "Forget shop.send?" in question.text and web.counts() == (1, 0, 0, 1)
    for _ in range(2):  # The same form is sent twice, as by a double click.
        assert f"Deleted shop.send ({second})." in web.press(question, "Yes, forget").text
    assert f"Did nothing: the job {second} is no longer" in web.press(stale, "Yes, forget").text

    assert f"Cancelled shop.send ({first})." in web.confirm(web.get("/jobs"), "Cancel").text
    assert web.get("/jobs", state="cancelled").jobs == [first]
    web.push(delay=900)
    assert "ready to run now" in web.press(web.get("/jobs"), "Run now").text
    assert web.counts() == (1, 0, 0, 0)


def test_a_queue_is_paused_and_resumed(web):
    page = web.press(web.get("/queues"), "Pause")
    assert "Paused the queue default." in page.text and web.backend.survey().paused == {"default"}
    assert "Resumed the queue default." in web.press(page, "Resume").text
    assert not web.backend.survey().paused


@pytest.mark.parametrize("most_ids", [5000, 3], ids=["by id", "by time"])
def test_only_the_jobs_that_were_asked_about_are_changed(web, monkeypatch, most_ids):
    monkeypatch.setattr(bulk, "MOST_IDS", most_ids)
    monkeypatch.setattr(bulk, "BATCH_JOBS", 5)

    def arrive(tenant="acme", count=6, **where):
        fields = {"arguments": {"tenant": tenant}, **where}
        return web.fail(count, **fields) + web.push(count, **fields) + web.push(delay=900, **fields)

    arrive()
    spared = [*arrive("other", 1)[:1], *arrive(count=1, queue="mail")]
    matching = web.get("/jobs", state="failed", queue="default", q="acme")
    forget = web.press(matching, "Forget matching")
    clear = web.press(web.get("/queues"), "Clear")
    how_many = "6 matching failed jobs" if most_ids > 6 else "every matching failed job"
    assert f"Forget {how_many} in default?" in forget.text
    assert "Clear 9 jobs from default?" in clear.text

    spared += arrive()
    assert "Deleted 6 jobs from default." in web.press(forget, "Yes, forget").text
    assert "Deleted 9 jobs from default." in web.press(clear, "Yes, clear").text
    assert len(web.backend.find(spared)) == len(spared) and web.counts() == (6, 1, 0, 7)
    retried = web.confirm(web.get("/jobs", state="failed"), "Retry all")
    assert "Retried 8 jobs in all queues." in retried.text


@sqlite
def test_a_job_whose_commit_is_unknown_says_so_and_is_decided_alone(web):
    (id,) = web.push(wait=Wait(seconds=0, fails=True))
    web.fail()
    question = web.press(web.get("/jobs", state="failed"), "Retry all")
    assert "Retry 1 failed job" in question.text and "leaves out 1 job whose" in question.text
    page = web.press(question, "Yes, retry")
    assert page.jobs == [id] and "commit unknown" in page.text
    page = web.get(f"/jobs/{id}")
    assert "The outcome of its transaction is unknown" in page.text
    web.confirm(page, "Retry")
    assert web.counts() == (2, 0, 0, 0)


@sqlite
def test_a_failed_job_of_queuekit_itself_can_be_opened_and_forgotten(web):
    (id,) = web.fail(queue="@side:default", name="@follow-up", error="Corrupt follow-up")
    page = web.press(web.get("/jobs", state="failed"), "@follow-up")
    assert "Corrupt follow-up" in page.text
    assert f"Deleted @follow-up ({id})." in web.confirm(page, "Forget").text


@sqlite
def test_running_jobs_are_asked_to_stop_or_are_stopped(web):
    ids = web.push(2)
    web.backend.reserve("default", 2, "token", 300)
    page = web.confirm(web.get("/jobs", state="running"), "Cancel all")
    assert "Asked 2 jobs in all queues to stop." in page.text
    assert page.text.count("being cancelled") == 2
    assert web.backend.survey().cancelled == dict.fromkeys(ids, False)
    web.press(web.press(page, "Cancel all"), "Cancel and stop now")
    assert web.backend.survey().cancelled == dict.fromkeys(ids, True)


def start_a_retry_and_hold_it(web, monkeypatch) -> tuple[Page, threading.Event]:
    """Of 2,500 failed jobs. It is held before its second write, until the event is set."""
    monkeypatch.setattr(changes, "_REQUEST_WAITS", 0)
    web.fail(2500)
    revive, writes, go_on = web.backend.revive, [], threading.Event()

    def held(*jobs):
        writes.append(jobs)
        assert len(writes) == 1 or go_on.wait(60)
        return revive(*jobs)

    monkeypatch.setattr(web.backend, "revive", held)
    question = web.press(web.get("/jobs", state="failed"), "Retry all")
    web.client.post(question.target("Yes, retry"), data=question.form)
    wait_until(lambda: len(writes) == 2)
    page = web.get("/queues")
    assert "Retried 1,000 jobs in all queues so far, of 2,500." in page.text
    return page, go_on


def ended(web, status=200) -> Page:
    wait_until(lambda: web.get("/queues", status).target("Dismiss"), 60)
    return web.get("/queues", status)


def test_stop_ends_a_change_midway_and_says_how_far_it_came(web, monkeypatch):
    page, go_on = start_a_retry_and_hold_it(web, monkeypatch)
    assert web.client.post("/do/clear?queue=default").status_code == 409
    web.client.post(page.target("Stop"))
    go_on.set()
    page = ended(web)
    assert "Retried 2,000 jobs in all queues, and then stopped as asked." in page.text
    assert web.counts() == (2000, 0, 0, 500)
    assert "Retried" not in web.press(page, "Dismiss").text


@pytest.mark.stores("redis", "postgres", "mariadb")
def test_a_store_that_is_lost_midway_is_reported_and_loses_no_job(store, folder, monkeypatch):
    with store.proxy() as proxy:
        for key, value in proxy.env.items():
            monkeypatch.setenv(key, value)
        web = Visitor(create_app(authorize=lambda request: True))
        _, go_on = start_a_retry_and_hold_it(web, monkeypatch)
        proxy.refuse()
        go_on.set()
        text = ended(web, 503).text
        assert "Retried 1,000 jobs in all queues, and then stopped." in text
        assert "Start it again to do the rest." in text
        proxy.heal()
        assert web.counts() == (1000, 0, 0, 1500)
        web.confirm(web.get("/jobs", state="failed"), "Retry all")
        wait_until(lambda: web.counts() == (2500, 0, 0, 0))
        assert "Retried 1,500 jobs in all queues." in ended(web).text


@sqlite
def test_an_incomplete_request_changes_nothing(web):
    web.push()
    web.fail()
    wrong = "forget forget-all forget-all?state=ready cancel-all?state=succeeded"
    for path in (*wrong.split(), "clear", "clear?queue=@x"):
        assert web.client.post(f"/do/{path}").status_code == 400
    assert web.client.post("/do/explode").status_code == 404
    assert web.client.get("/do/clear?queue=default").status_code == 404
    assert web.counts() == (1, 0, 0, 1)
