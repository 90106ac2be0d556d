"""A pytest plugin that has Celery's tests start `queuekit work`, if that is their broker."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from celery.contrib.testing import manager, worker

import queuekit.celery  # noqa: F401
from queuekit.admin import changing
from queuekit.settings.connections import configuration
from tests.support import wait_until

pytest_plugins = ["celery.contrib.pytest"]
LONGEST_TEST = 60


def pytest_configure(config):
    if os.environ["TEST_BROKER"].startswith("queuekit"):
        worker.start_worker = start_worker
        manager.ManagerMixin.wait_until_idle = wait_until_idle


def pytest_collection_modifyitems(items):
    """On either worker, each test gets one try."""
    for item in items:
        item.add_marker(pytest.mark.timeout(LONGEST_TEST), append=False)


@contextmanager
def start_worker(app, **_):
    """One runner, as Celery's tests give their worker one process."""
    flags = "--celery", f"{__package__}.app", "--processes", "1", "--grace", "1"
    with open("worker.log", "w") as log:
        process = subprocess.Popen([sys.executable, "-m", "queuekit", "work", *flags], stderr=log)
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


def wait_until_idle(self):
    """Between two tests, Celery empties the queue and waits for the tasks that are running."""
    backend = configuration().connection(None).backend
    changing.clear(backend, "celery")
    wait_until(lambda: not any(each.ready or each.running for each in backend.counts().values()))
