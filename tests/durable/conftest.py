from pathlib import Path

import pytest

from tests.dispatch.in_process import root  # noqa: F401
from tests.support import installing


@pytest.fixture
def install(monkeypatch):
    """Gives a project a module of jobs, and returns that module for this process to dispatch."""

    def install(app, file="durable_jobs.py"):
        source = Path(__file__).with_name(file).read_text()
        return installing.install(app, source, monkeypatch)

    return install


@pytest.fixture
def jobs(app, install):
    return install(app)
