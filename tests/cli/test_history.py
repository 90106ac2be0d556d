import re
import time

import pytest

from queuekit.contracts import Settlement, Wait
from queuekit.lifecycle import once
from queuekit.lifecycle.results import Kept, Value
from tests.history.conftest import Writer, job

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def history(cli):
    writer = Writer(cli.backend)
    writer.now = time.time() - 3 * 86400
    return writer


def keep_result(cli, id, queue="default", name="shop.send"):
    result = Kept(name, queue, "succeeded", Value(b'{"paid":8}')).as_result(id, 600)
    cli.backend.settle(Settlement(queue, results=[result]))


def test_jobs_searches_by_state_name_argument_and_time(cli, history):
    def charge(order_id, **more):
        return history.finish(job({"order_id": order_id}, name="shop.charge", queue="pay"), **more)

    old, new = charge(8), charge(8, after=2 * 86400)
    charge(80), history.finish(job({"order_id": 8}))
    cancelled, failed = charge(8, state="cancelled"), cli.fail(payload=b'{"order_id":8}')
    command = "jobs", "--state", "succeeded", "--name", "charge", "--arg", "order_id=8"
    assert cli.ids(*command) == new + old
    for since in ("2d", "48 Hours", time.strftime("%F %T UTC", time.gmtime(history.now - 60))):
        assert cli.ids(*command, "--since", since) == new
    assert cli.ids("jobs", "-q", "pay", "--arg", '"order_id": 8,') == cancelled + new + old
    assert cli.ids("jobs", "ValueError: no") == failed
    assert cli.ids("jobs", "no ValueError") == []
    assert "The history reaches back to" in cli.run(*command).err


def test_a_search_by_an_argument_that_is_not_kept_says_so(cli, history):
    history.finish(job({"email": "a@b.org"}))
    result = cli.run("jobs", "--arg", "email=a@b.org")
    assert result.out == "No jobs match.\n" and "does not keep the argument email" in result.err


def test_a_listing_goes_on_from_its_cursor(cli, history):
    ids = [history.finish(job())[0] for _ in range(3)] + cli.push(2)
    cursor = re.search(r"--cursor ([\w-]+),", cli.run("jobs", "--limit", 3).err)[1]
    assert cli.ids("jobs", "--cursor", cursor) == [ids[1], ids[0]]


def test_offsets_reach_every_job_once(cli):
    ids = cli.push(3, queue="a") + cli.push(3, queue="b")
    assert cli.ids("jobs") == ids[::-1]
    pages = (cli.ids("jobs", "--offset", offset, "--limit", 2) for offset in (0, 2, 4, 6))
    assert sorted(id for page in pages for id in page) == ids


def test_a_finished_job_is_shown_until_it_is_forgotten(cli, history):
    id, other = history.finish(job({"order_id": 8}), job())
    keep_result(cli, id)
    for part in ("succeeded", '"order_id": 8', '"paid": 8', "worker-1", "0.250"):
        assert part in cli("show", id)
    assert "has ended already: its state is succeeded" in cli.error("cancel", id)
    assert "is succeeded, not failed" in cli.error("retry", id)
    assert cli("forget", id) == "Erased what was kept of 1 finished job.\n"
    assert "There is no job" in cli.error("show", id)
    assert cli.ids("jobs") == [other]
    assert cli.json("stats")["history"]["bytes"] > 0


def test_a_waiting_job_is_counted_and_says_what_it_waits_for(cli):
    (id,) = cli.push(wait=Wait(seconds=600, fails=True))
    assert cli.json("stats")["queues"]["default"]["waiting"] == 1
    assert "its transaction to commit" in cli("show", id)


def test_run_now_readies_delayed_jobs(cli):
    (delayed,), (failed,) = cli.push(delay=600), cli.fail()
    assert "is failed, not delayed" in cli.error("run-now", failed, delayed)
    assert cli.counts() == (1, 0, 0, 1)


def test_results_are_pruned_only_on_request(cli):
    keep_result(cli, "a"), keep_result(cli, "b", "mail")
    cli.backend.settle(Settlement("default", results=[once.marker("once", 600)]))
    cli("prune", "--hours", 0, "--force")
    assert "delete 2 results" in cli.error("prune", "--results")
    assert cli.json("prune", "--results", "--queue", "mail", "--force") == {"removed": 1}
    assert cli("prune", "--results", "--force") == "Removed 1 result.\n"
    assert [each.id for each in cli.backend.read_results(["a", "b", "once"])] == ["once"]
