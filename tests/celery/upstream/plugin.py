"""A pytest plugin that has Celery's tests start their worker as a process of its own.

Left alone, they run it on a thread, and some of them then look into its memory. No worker that is
really deployed passes those, so both workers are started as they would be in production.
"""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from celery.contrib.testing import manager, worker
from celery.result import allow_join_result

import queuekit.celery  # noqa: F401
from queuekit.admin import changing
from queuekit.settings.connections import configuration
from tests.support import wait_until

pytest_plugins = ["celery.contrib.pytest"]
LONGEST_TEST = 60
IS_QUEUEKIT = os.environ["TEST_BROKER"].startswith("queuekit")
APP = f"{__package__}.app"
QUEUEKIT = f"queuekit work --celery {APP} --processes 1 --grace 1"
CELERY = f"celery -A {APP} worker --pool prefork --concurrency 1"


def pytest_configure(config):
    worker.start_worker = start_worker
    if IS_QUEUEKIT:
        manager.ManagerMixin.wait_until_idle = wait_until_idle


def pytest_collection_modifyitems(items):
    """On either worker, each test gets one try."""
    for item in items:
        item.add_marker(pytest.mark.timeout(LONGEST_TEST), append=False)


@contextmanager
def start_worker(app, **_):
    """It has one process for tasks, as Celery's tests give their own worker."""
    command = [sys.executable, "-m", *(QUEUEKIT if IS_QUEUEKIT else CELERY).split()]
    with open(f"worker-{os.getpid()}.log", "w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            with allow_join_result():
                app.send_task("celery.ping").get(timeout=LONGEST_TEST)
            yield process
        finally:
            process.terminate()
            process.wait()


def wait_until_idle(self):
    """Between two tests, Celery empties the queue and waits for the tasks that are running."""
    backend = configuration().connection(None).backend
    changing.clear(backend, "celery")
    wait_until(lambda: not any(each.ready or each.running for each in backend.counts().values()))
