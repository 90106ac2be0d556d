import json
import random
import time

import msgspec
import pytest

import queuekit
from queuekit import metrics
from queuekit.admin import searching
from queuekit.contracts import Envelope
from queuekit.contracts.retry import Rules, with_progress
from queuekit.dashboard import create_app, pages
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
        "/jobs": "No ready jobs",
        "/failures": "No failed jobs",
        "/workers": "Start one in your project with queuekit work",
        "/batches": "No batches",
        "/schedules": "No job's code is loaded",
    }.items():
        assert hint in web.get(path).text


@sqlite
def test_the_overview_sums_up_the_history_by_queue_job_and_period(web):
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
    assert "Done 34 " in web.press(web.get("/"), "shop.resize").text


@pytest.mark.parametrize("state", ["ready", "delayed", "failed"])
def test_paging_visits_each_job_once_in_both_directions(web, state, monkeypatch):
    monkeypatch.setattr(pages, "ROWS", 4)
    queues = random.Random(1).choices(["a", "b:1", "c"], k=14)
    if state == "failed":
        ids = [web.fail(at=1e9 - n, queue=queue)[0] for n, queue in enumerate(queues)]
    else:
        queues = sorted(queues) if state == "ready" else queues
        ids = [web.push(1, q, delay=(state == "delayed") * 900)[0] for q in queues]

    seen = [web.get("/jobs", state=state)]
    while seen[-1].target("Next"):
        seen.append(web.press(seen[-1], "Next"))
    assert [id for page in seen for id in page.jobs] == ids
    assert "13 to 14 of 14" in seen[-1].text
    assert web.press(seen[-1], "Previous").jobs == ids[8:12]
    assert web.press(seen[0], "Last").jobs == ids[-4:]


@sqlite
def test_a_search_is_bounded_says_how_far_it_looked_and_goes_on(web, monkeypatch):
    monkeypatch.setattr(searching, "SEARCH_SECONDS", 0)
    web.push(1500)
    wanted = web.push(arguments={"email": "Zoë@example.com"})

    page = web.get("/jobs", q=' "ZOË@example"  SHOP.send ')
    assert "No match so far" in page.text and "Searched 1 to 1,000 of 1,501 ready" in page.text
    page = web.press(page, "Keep searching")
    assert page.jobs == wanted and not page.target("Keep searching")
    assert web.get("/jobs", state="failed", q=wanted[0].upper()).jobs == wanted


def test_failures_are_grouped_by_job_and_error(web):
    for n in range(3):
        web.fail(error=f"TimeoutError: order {n} of u{n}@example.com took 3.{n} s", at=1e9 + n)
    others = web.fail(2, error="KeyError: 'customer'", queue="mail")
    web.fail(error="KeyError: 'total'")
    web.fail(error="KeyError: 'total'", name="shop.other")

    page = web.get("/failures")
    assert "order 2 of u2@example.com took 3.2 s shop.send in default 3 " in page.text
    assert "4 groups, from 7 failed jobs" in page.text
    assert web.press(page, "KeyError: &#39;customer&#39;").jobs == others[::-1]


@sqlite
def test_a_running_job_shows_its_progress_and_its_worker(web):
    (id,) = web.push()
    (job,) = web.backend.reserve("default", 1, "token", 300).jobs
    web.backend.settle([], [with_progress(job, Rules(), 3, 8)])
    running = [Activity(id, "shop.send", "default", 12)]
    worker = Presence("web-1", "host", 7, time.time(), 2, 1, [], running=running, beat=100)
    web.backend.write_record(WORKER, "w", msgspec.json.encode(worker), 300)

    page = web.press(web.get("/workers"), "shop.send")
    assert "Progress 3 of 8" in page.text and "Worker web-1" in page.text


@sqlite
def test_users_text_stays_text(web):
    notes = json.dumps({"traceback": f"{MARKUP} in line 3"})
    (id,) = web.fail(name=MARKUP, arguments={MARKUP: "\u202e"}, error=MARKUP, notes=notes)
    web.backend.push([Envelope("corrupt", "default", "x", b"\xff" + MARKUP.encode())])
    metrics.add(web.backend, {("default", MARKUP): Figures(1)}, time.time())

    paths = ["/", "/failures", "/jobs", "/jobs/corrupt", f"/jobs/{id}", f"/confirm/forget?id={id}"]
    paths += [f"/{page}?state=failed&q={MARKUP}" for page in ("jobs", "confirm/retry-all")]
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
    assert "deleted once it succeeds" in web.get("/jobs/not an id", 404).text
    assert "must be one of" in web.get("/jobs", 400, state="done").text
    assert "The queue name" in web.get("/jobs", 400, queue="@workflow").text
    assert "No ready jobs" in web.get("/Jobs/").text
    ids = web.push(2)
    assert web.get("/jobs", state=" Ready", after="default:99,x").jobs == ids


@pytest.mark.stores("redis", "postgres")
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
