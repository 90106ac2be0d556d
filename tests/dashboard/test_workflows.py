import re
from unittest.mock import Mock

import pytest

import queuekit
from queuekit import batch, chain
from queuekit.admin import workflows
from queuekit.contracts import Attempts, Outcome
from queuekit.dashboard import job_pages
from queuekit.history.finished import Finished
from queuekit.history.packing import packer
from queuekit.lifecycle import side_jobs
from queuekit.lifecycle.ends import Ends
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration

sqlite = pytest.mark.stores("sqlite")

ADDING = """
    import queuekit

    @queuekit.job(name="step", max_attempts=1)
    def step(n: int):
        if not n:
            raise queuekit.Fail("no")

    @queuekit.job
    def adds():
        queuekit.current_batch().add([step.bind(1), step.bind(0)])

    flow = queuekit.batch([adds.bind()])
"""


@pytest.fixture
def step(web):
    @queuekit.job(name="step")
    def step(n: int): ...

    return step.bind


def work(store, failing=(), rounds=30):
    """End the ready jobs as a worker would, and fail those with these arguments."""
    settler = Settler(store, packer(configuration().connection()))
    payloads = [b'{"n":%d}' % n for n in failing]
    for round in range(rounds):
        if own := store.reserve("@side:default", 100, f"side{round}", 60).jobs:
            side_jobs.run(settler, own)
        if jobs := store.reserve("default", 1000, f"token{round}", 60).jobs:
            done = [job for job in jobs if job.payload not in payloads]
            failed = [Outcome(j, "fail", Attempts(1, 0, "E: no")) for j in jobs if j not in done]
            settler.settle(Ends([Finished("succeeded", done)] if done else [], failed))
        elif not own:
            return


def rows(page):
    """The label, the argument and the state of each job."""
    found = re.findall(r'(\S+) step \{"n": (\d+)\} (?:(?:\S+: )?no )?(\w+)', page.text)
    return [f"{label}:{n}:{state}" for label, n, state in found]


def test_a_workflow_shows_its_steps_and_members_while_it_runs_and_afterwards(web, step):
    inner = batch([step(30)], then=step(31))
    members = batch([step(10), chain(step(20), step(21)), inner], then=step(40), catch=step(41))
    handle = chain(step(1), members, step(2)).dispatch()
    first, middle, last = (each.id for each in handle.steps)
    page = web.press(web.get(f"/jobs/{first}"), "See its workflow")
    assert "Chain of 3 steps ready" in page.text and "2 Batch of 3: step waiting" in page.text
    assert rows(page)[:3] == ["1:1:ready", "3:2:waiting", "catch:41:waiting"]

    work(web.backend, failing=[21, 30])
    page = web.get("/batches")
    assert re.search(rf"step {middle} failed (just now|\S+ \w+ ago) 3 0 1 2 failed", page.text)
    web.fail()
    page = web.press(page, "2 failed")
    assert len(page.jobs) == 2 and '"n": 21' in page.text and '"n": 30' in page.text
    assert "↳:21:failed" in rows(web.get(f"/workflows/{last}"))
    assert "Retried 2 jobs" in web.confirm(page, "Retry matching").text

    work(web.backend)
    assert web.counts() == (0, 0, 0, 1)
    page = web.get("/jobs", q=middle)
    expected = ["1:1", "3:2", "catch:41", "then:40", "1:10", "2:20", "↳:21", "↳:30"]
    assert rows(page) == [f"{each}:succeeded" for each in expected]
    assert "Chain of 3 steps succeeded" in page.text
    for id in page.jobs:
        assert rows(web.press(web.get(f"/jobs/{id}"), "See its workflow")) == rows(page)
    page = web.press(page, "Batch of 1: step")
    assert rows(page)[2:] == ["then:31:succeeded", "1:30:succeeded"]
    assert page.target("See the batch around it").endswith(middle)
    assert not web.get(f"/jobs/{web.push()[0]}").target("See its workflow")


@sqlite
def test_steps_and_members_are_paged_and_a_page_reads_few_jobs(web, step, monkeypatch):
    monkeypatch.setattr(job_pages, "ROWS", 2)
    handle = chain(*map(step, range(21))).dispatch()
    work(web.backend)
    page = web.get(f"/workflows/{handle.id}")
    assert rows(page) == ["21:20:succeeded"] and "21 to 21 of 21" in page.text
    assert rows(web.press(page, "First")) == ["1:0:succeeded", "2:1:succeeded"]

    id = batch(map(step, range(1500))).dispatch().id
    work(web.backend, rounds=2)
    monkeypatch.setattr(web.backend, "find", find := Mock(wraps=web.backend.find))
    monkeypatch.setattr(web.backend, "scan_results", None)
    page = web.get(f"/workflows/{id}", member="1,000")
    assert rows(page) == ["999:998:succeeded", "1000:999:succeeded"]
    assert rows(web.press(page, "Last"))[-1].startswith("1500:1499:")
    monkeypatch.setattr(web.backend, "scan", scan := Mock(wraps=web.backend.scan))
    assert id in web.get("/batches").text
    assert {call.args[0] for call in scan.mock_calls} == {"@side:default"}
    assert sum(len(call.args[0]) for call in find.mock_calls) < 100


@sqlite
def test_batches_are_paged_and_a_cancelled_one_can_be_stopped_now(web, step, monkeypatch):
    monkeypatch.setattr(job_pages, "ROWS", 2)
    closed = [batch([step(n)]).dispatch().id for n in range(2)]
    work(web.backend)
    id = batch(map(step, range(3)), then=step(9)).dispatch().id
    (running,) = web.backend.reserve("default", 1, "slow", 300).jobs
    page = web.get("/batches")
    both = page.text + web.press(page, "Next").text
    assert [both.count(each) for each in (id, *closed)] == [1, 1, 1]

    page = web.confirm(page, "Cancel")
    assert f"Asked the batch {id} to stop." in page.text and f"{id} being cancelled" in page.text
    assert rows(web.get(f"/workflows/{id}"))[1:] == ["1:0:being", "2:1:cancelled"]
    web.confirm(page, "Stop now")
    assert web.backend.survey().cancelled[running.id] is True


@sqlite
def test_a_step_without_a_record_leaves_a_gap(web, step):
    handle = chain(*map(step, range(3))).dispatch()
    work(web.backend)
    web.confirm(web.get(f"/jobs/{handle.steps[1].id}"), "Forget")
    steps = workflows.view(web.backend, handle.id, 50).steps.rows
    assert [row.job and row.job.state for row in steps] == ["succeeded", None, "succeeded"]
    assert "2 There is no record of this job." in web.get(f"/workflows/{handle.id}").text


@sqlite
def test_added_members_are_listed_with_their_batch_and_are_no_chain(web, project):
    project.write("jobs.py", ADDING)
    id = project.python("import jobs; print(jobs.flow.dispatch().id)").stdout.strip()
    assert project.worker("--processes", 1, "--stop-when-empty").wait() == 0
    page = web.get(f"/workflows/{id}")
    assert "Batch of 3 members failed" in page.text
    assert rows(page) == ["2:1:succeeded", "3:0:failed"]
    succeeded, failed = page.jobs[1:]
    assert web.press(page, "1 failed").jobs == [failed]
    assert web.press(web.get(f"/jobs/{failed}"), "See its workflow").jobs == page.jobs
    assert not web.get(f"/jobs/{succeeded}").target("See its workflow")

    web.confirm(web.get(f"/jobs/{failed}"), "Forget")
    assert "2 more members joined later" in web.get(f"/workflows/{id}").text


@sqlite
def test_without_a_history_the_unfinished_steps_are_shown(settings, monkeypatch, request):
    monkeypatch.setenv("QUEUE_HISTORY_SECONDS", "0")
    web, step = map(request.getfixturevalue, ("web", "step"))
    handle = chain(*map(step, range(20))).dispatch()
    work(web.backend, rounds=18)
    page = web.get(f"/workflows/{handle.id}")
    assert rows(page) == ["19:18:ready", "20:19:waiting"]
    assert page.text.count("no record") == 18
