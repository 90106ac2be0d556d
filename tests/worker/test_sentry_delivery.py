"""An event reaches Sentry although its transport is slow, or the worker says why it will not."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from queuekit.execution import sentry
from tests.worker.test_reporting import drain

pytestmark = pytest.mark.stores("redis")

SLOW_SENTRY = """
    import os, time, ledger, sentry_sdk
    from queuekit import current_job, job
    from sentry_sdk.transport import HttpTransport

    class Slow(HttpTransport):  # It has the real queue and thread, and no network.
        def _send_envelope(self, envelope):
            time.sleep(0.05)
            if event := envelope.get_event():
                ledger.record(heard=event["transaction"])

    sentry_sdk.init(
        "http://key@127.0.0.1/1", transport=Slow, transport_queue_size=3, default_integrations=False
    )

    @job(max_attempts=1)
    def raises(): raise KeyError

    @job(max_attempts=1)
    async def araises(): raise KeyError

    @job(max_attempts=1, timeout=0.2)
    def sleeps(): time.sleep(600)

    @job
    def crashes_once():
        if current_job().attempt == 1:
            os._exit(1)
"""


def test_sentry_misses_nothing_in_a_burst_or_before_a_crash(project):
    project.write("jobs.py", SLOW_SENTRY)
    names = [*["raises"] * 6, "crashes_once", *["araises"] * 6, "sleeps", "crashes_once"]
    project.python(f"import jobs\nfor name in {names}: getattr(jobs, name).dispatch()")
    drain(project)
    expected = sorted(f"jobs.{name}" for name in names if name != "crashes_once")
    assert sorted(each["heard"] for each in project.records()) == expected


def test_a_sentry_that_does_not_answer_delays_only_one_of_many_failures(monkeypatch):
    waits = []

    def flush(timeout):
        waits.append(timeout)
        time.sleep(timeout)

    sdk = SimpleNamespace(isolation_scope=None, is_initialized=lambda: True, flush=flush)
    monkeypatch.setitem(sys.modules, "sentry_sdk", sdk)
    monkeypatch.setattr(sentry, "_LONGEST_WAIT", 0.01)
    delivery = sentry.Delivery()
    with ThreadPoolExecutor(5) as run_queue:
        list(run_queue.map(lambda _: delivery.wait(), range(10)))
    assert waits == [0.01]


def test_a_worker_says_so_if_only_the_web_application_starts_sentry(project):
    project.write("jobs.py", "import queuekit\n@queuekit.job\ndef f(): ...")
    project.write("main.py", "import jobs, sentry_sdk\nsentry_sdk.init()")
    assert drain(project).count("Sentry will not hear of failed jobs, because main.py") == 1
    project.write("main.py", "if False:\n    sentry_sdk.init()")
    assert "Sentry" not in drain(project, "--import", "jobs,main")
