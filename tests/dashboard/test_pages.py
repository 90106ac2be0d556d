import json
import random
import re
import time

import msgspec
import pytest

import queuekit
from queuekit import metrics
from queuekit.contracts import Envelope, Settlement, Wait
from queuekit.contracts.retry import with_progress
from queuekit.dashboard import create_app, job_pages
from queuekit.dispatch.outbox_rows import OUTBOX
from queuekit.liveness.heartbeats import WORKER, Activity, Presence
from queuekit.metrics import Figures, step_of

from .conftest import Visitor

sqlite = pytest.mark.stores("sqlite")
MARKUP = "<script>alert('x')</script>"


def test_every_page_says_what_to_do_on_an_empty_store(web):
    for path, hint in {
        "/": "Nothing to show yet",
        "/queues": "default no worker",
        "/jobs": "No jobs",
        "/failures": "No failed jobs",
        "/workers": "Start one in your project with queuekit work",
        "/batches": "No batches",
        "/schedules": "No job's code is loaded",
    }.items():
        assert hint in web.get(path).text


@sqlite
def test_the_overview_sums_up_the_metrics_by_queue_job_and_period(web):
    times = {step_of(0.1): 90, step_of(4): 10}
    recent = {
        ("mail", "shop.send"): Figures(1200, 7, 3, times, {step_of(30): 100}),
        ("default", "shop.resize"): Figures(34),
    }
    metrics.add(web.backend, recent, time.time())
    metrics.add(web.backend, {("mail", "shop.send"): Figures(5000)}, time.time() - 7200)
    web.push(2, "mail")

    text = web.get("/").text
    assert "Done 1,234" in text and "Failed 3 Retried 7" in text
    assert "shop.send 1,200 7 3 31 s 31 s 101 ms 3.8 s" in text
    assert "Jobs are ready in mail, and no worker serves it" in text
    assert "Done 6,234" in web.get("/", period="day").text
    assert "Done 1,200" in web.get("/", queue="mail").text
    one_job = web.press(web.get("/"), "shop.resize").text
    assert "Done 34 In the last hour Retried 0 In the last hour Failed 0 " in one_job
    assert "Ready 2" not in one_job and "mail, and no worker" not in one_job
    assert "mail, and no worker" not in web.get("/", queue="default").text


def test_paging_visits_each_job_once_in_both_directions(web, monkeypatch):
    monkeypatch.setattr(job_pages, "ROWS", 4)
    queues = random.Random(1).choices(["a", "b:1", "c"], k=9)
    failed = [web.fail(at=1e9 - n, queue=queue)[0] for n, queue in enumerate(queues)]
    others = [*web.push(3), *web.push(2, "a", delay=900), *web.push(wait=Wait())]

    seen = [web.get("/jobs")]
    while seen[-1].target("Next"):
        seen.append(web.press(seen[-1], "Next"))
    listed = [id for page in seen for id in page.jobs]
    assert (sorted(listed[:6]), listed[6:]) == (others, failed)
    assert web.press(seen[-1], "Previous").jobs == listed[8:12]
    assert web.press(seen[1], "Previous").jobs == web.press(seen[-1], "First").jobs == listed[:4]
    assert web.get("/jobs", state="waiting").jobs == others[-1:]
    assert "It waits for a signal." in web.get(f"/jobs/{others[-1]}").text


@sqlite
def test_a_search_is_exact_covers_every_state_and_goes_on(web, monkeypatch):
    order = {n: web.fail(arguments={"order_id": n, "items": 8}) for n in (8, 18, 80)}
    assert web.get("/jobs", q='"order_id": 8,').jobs == order[8]
    question = web.press(web.get("/jobs", state="failed", q='"order_id": 8,'), "Forget matching")
    assert "Forget 1 matching failed job in all queues?" in question.text
    page = web.get("/jobs", state="ready", q="order_id=80")
    assert web.press(page, "Search all states").jobs == order[80]
    assert web.get("/jobs", state="ready", q=order[8][0].upper()).jobs == order[8]
    assert not web.get("/jobs", since="week").jobs

    monkeypatch.setattr(job_pages, "SEARCH_SECONDS", 0)
    wanted = web.push(arguments={"email": "Zoë@example.com"})
    web.push(1500)
    page, found = web.get("/jobs", q=' "ZOË@example"  SHOP.send '), []
    assert "No match so far" in page.text
    while page.target("Keep searching"):
        page = web.press(page, "Keep searching")
        found += page.jobs
    assert found == wanted


@pytest.mark.stores("redis", "mariadb")
def test_a_finished_job_shows_its_times_attempts_and_arguments(web, app):
    id, expired = app.send("flaky", failures=2), app.send("quick", {"expires_at": 1})
    app.drain()
    assert web.get("/jobs", q=id).jobs == web.get("/jobs", state="succeeded").jobs == [id]
    assert web.get("/jobs", state="expired").jobs == [expired]
    assert "The history reaches back to" in web.get("/jobs", q="failures=2").text

    page = web.get(f"/jobs/{id}")
    assert "jobs.flaky succeeded" in page.text and '"failures": 2' in page.text
    runs = re.findall(r"Attempt (\d) (\w+) [^.]*?UTC Waited \S+ m?s, ran \S+ m?s on ", page.text)
    assert runs == [("1", "failed"), ("2", "failed"), ("3", "returned")]
    assert "attempt 1 went wrong" in page.text and "attempt 2 went wrong" in page.text
    starts = [float(x) for x in re.findall(r'<line x1="([\d.e+-]+)%"', page.html)]
    assert len(starts) == 4 and starts == sorted(starts) and starts[0] == 0 < starts[-1]
    assert f"Deleted jobs.flaky ({id})." in web.confirm(page, "Forget").text
    web.get(f"/jobs/{id}", 404)


@sqlite
def test_a_running_job_shows_its_progress_and_its_worker(web):
    (id,) = web.push()
    (job,) = web.backend.reserve("default", 1, "token", 300).jobs
    web.backend.settle(Settlement("default", outcomes=[with_progress(job, 3, 8)]))
    running = [Activity(id, "shop.send", "default", 12)]
    worker = Presence("web-1", "host", 7, time.time(), 2, 1, [], running=running, beat=100)
    web.backend.write_record(WORKER, "w", msgspec.json.encode(worker), 300)

    page = web.press(web.get("/workers"), "shop.send")
    assert "Progress 3 of 8" in page.text and re.search(r"has run \d+ s on web-1", page.text)


@sqlite
def test_users_text_stays_text(web):
    notes = json.dumps({"traceback": f"{MARKUP} in line 3"})
    (id,) = web.fail(name=MARKUP, arguments={MARKUP: "\u202e"}, error=MARKUP, notes=notes)
    web.backend.push([Envelope("corrupt", "default", "x", b"\xff" + MARKUP.encode())])
    metrics.add(web.backend, {("default", MARKUP): Figures(1)}, time.time())

    paths = ["/", "/failures", "/jobs", "/jobs/corrupt", f"/jobs/{id}", f"/confirm/forget?id={id}"]
    paths += [f"/{page}?state=failed&q={MARKUP}" for page in ("jobs", "confirm/retry-all")]
    paths += [f"/jobs?name={MARKUP}", f"/queues?done=pause&n=1&of={MARKUP}"]
    marked = queuekit.job(name=MARKUP)(lambda: None)
    handle = queuekit.chain(marked.bind(), queuekit.batch([marked.bind()])).dispatch()
    paths += ["/batches", f"/workflows/{handle.id}", f"/confirm/cancel?id={handle.id}"]
    for page in map(web.get, paths):
        assert MARKUP in page.text
        assert "<script>" not in page.html and "\u202e" not in page.html
        assert " style=" not in page.html
    assert f"{MARKUP} in line 3" in web.get(f"/jobs/{id}").text


@sqlite
def test_schedules_and_the_outbox_are_listed(web):
    @queuekit.job(name="shop.digest", cron="30 9 * * mon", timezone="Europe/Paris")
    def digest(): ...

    web.push(2, OUTBOX + "redis", at=time.time() - 600)
    text = web.get("/schedules").text
    assert "shop.digest 30 9 * * mon Europe/Paris default" in text and "09:30" in text
    assert "database → redis not relayed 2" in web.get("/queues").text
    assert "has held 2 jobs for 10 min" in web.get("/").text


@sqlite
def test_a_wrong_address_gets_a_page_that_says_so(web):
    assert "no such page" in web.get("/nothing", 404).text
    assert "No job has that id. The history" in web.get("/jobs/not an id", 404).text
    assert "must be one of" in web.get("/jobs", 400, state="done").text
    assert "The queue name" in web.get("/jobs", 400, queue="@side:default").text
    assert "No jobs" in web.get("/Jobs/").text
    assert "is damaged" in web.get("/jobs", 400, page="0.nonsense").text
    ids = web.push(2)
    assert web.get("/jobs", state=" Ready").jobs == ids[::-1]
    for id in (ids[0], "0" * 32, "not an id"):
        assert "No chain or batch" in web.get(f"/workflows/{id}", 404).text


@pytest.mark.stores("redis", "postgres", "mariadb")
def test_a_lost_store_is_explained_until_it_is_back(store, folder, monkeypatch):
    with store.proxy() as proxy:
        for key, value in proxy.env.items():
            monkeypatch.setenv(key, value)
        web = Visitor(create_app(authorize=lambda request: True))
        web.push()
        queues = web.get("/queues")
        proxy.refuse()
        proxy.cut()
        page = web.get("/jobs", 503)
        assert "The store is not available" in page.text and "data-live" in page.html
        assert web.press(queues, "Pause").status == 503
        proxy.heal()
        assert len(web.get("/jobs").jobs) == 1
