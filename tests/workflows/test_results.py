"""Results, status and progress, with real workers."""

import asyncio
import signal

import pytest

import queuekit
from queuekit import InvalidJob, JobFailed, QueueError
from queuekit.admin import changing
from queuekit.contracts import Outcome, Settlement
from tests.support import wait_until


def test_results_come_back_as_their_types_and_failures_as_errors(app, flows):
    plain, one = flows.mark.dispatch("plain"), flows.invoice.dispatch()
    with pytest.raises(InvalidJob, match="keep_result"):
        plain.result()
    with pytest.raises(TimeoutError):
        one.result(timeout=0.01)
    app.worker()
    assert one.result(60) == queuekit.find(f" {one.id.upper()}").result() == flows.INVOICE
    assert asyncio.run(flows.ainvoices.dispatch().aresult(60)) == {"a": flows.INVOICE}
    by_name = app.send_many("quick", [{}], keep=600)[0]
    with pytest.raises(JobFailed, match="code has no keep_result"):
        queuekit.find(by_name).result(60)
    assert (one.status(), plain.status()) == ("succeeded", "succeeded")
    assert queuekit.find("missing").status() == "unknown"

    flaky = flows.flaky_result.dispatch("stocked")
    errors = [(flaky, "no stock"), (flows.overdue.dispatch(), "Timed out")]
    for handle, error in [*errors, (flows.unkeepable.dispatch(), "succeeded, but its result")]:
        with pytest.raises(JobFailed, match=error):
            handle.result(60)
    assert (flaky.status(), flaky.cancel()) == ("failed", False)
    app.open("stocked")
    changing.retry(app.backend, [flaky.id])
    assert flaky.result(60) == 7

    fleeting = flows.fleeting.dispatch()
    wait_until(lambda: fleeting.status() == "succeeded")
    wait_until(lambda: not app.backend.read_results([fleeting.id]))
    assert app.records(name="fleeting")
    with pytest.raises(QueueError, match="keep_result is over"):
        fleeting.result(0)


@pytest.mark.stores("sqlite")
def test_a_found_job_whose_code_is_elsewhere_is_waited_for(app, flows):
    app.project.write("far.py", "import queuekit\n@queuekit.job(keep_result=60)\ndef f(): return 7")
    found = queuekit.find(queuekit.dispatch_by_name("far.f").id)
    with pytest.raises(TimeoutError):
        found.result(0)
    with pytest.raises(InvalidJob, match="keeps no result"):
        queuekit.find(flows.mark.dispatch("plain").id).result()
    app.worker()
    assert found.result(60) == 7


def test_a_frozen_workers_progress_changes_nothing(app, flows):
    handle = flows.reports_for_ever.dispatch()
    assert handle.progress() is None
    worker = app.worker(lease=1)
    wait_until(lambda: handle.progress() == (1, 10), 60)
    worker.signal(signal.SIGSTOP)
    (taken,) = wait_until(lambda: app.backend.reserve("default", 1, "other", 600).jobs, 60)
    attempts = type(taken.attempts)(1, 1, "", '{"progress":[5,5]}')
    assert not app.backend.settle(
        Settlement("default", outcomes=[Outcome(taken, "keep", attempts)])
    )
    worker.signal(signal.SIGCONT)
    worker.wait_for_output("whose lease was lost", 60)
    assert worker.stop() == 0
    assert (handle.status(), handle.progress()) == ("running", (5, 5))


@pytest.mark.stores("sqlite")
def test_a_type_checker_knows_the_results_type(project):
    project.write(
        "typed.py",
        """
        from typing import assert_type
        from queuekit import job

        @job(keep_result=1)
        def one(n: int) -> str: return ""

        @job
        async def other(n: int) -> bytes: return b""

        async def main() -> None:
            assert_type(one.dispatch(1).result(), str)
            assert_type(one.options(delay=1).bind(1).dispatch().result(), str)
            assert_type(await (await other.adispatch(1)).aresult(), bytes)
            assert_type(other.bind(1).dispatch().result(), bytes)
        """,
    )
    project.run("-m", "mypy", "--follow-imports=silent", "typed.py")
