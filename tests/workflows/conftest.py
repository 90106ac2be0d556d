import importlib
import sys
from pathlib import Path

import pytest

import queuekit
from tests.dispatch.in_process import memory, root  # noqa: F401
from tests.support import wait_until


@pytest.fixture
def load(monkeypatch):
    """Copies the jobs into a project, and imports them from there."""

    def load_into(project):
        project.write("flows.py", Path(__file__).with_name("flow_jobs.py").read_text())
        monkeypatch.syspath_prepend(project.path)
        return importlib.import_module("flows")

    yield load_into
    for name in ("flows", "ledger"):
        sys.modules.pop(name, None)


@pytest.fixture
def flows(app, load):
    """The jobs of `flow_jobs.py`, dispatched from this process to the store of `app`."""
    queuekit.configure(**app.project.env)
    return load(app.project)


def names(project):
    return [record["name"] for record in project.records() if "name" in record]


def callbacks(flows, prefix=""):
    return {
        name: flows.report.bind(prefix + name.rstrip("_")) for name in ("then", "catch", "finally_")
    }


def wait_for_baseline(backend):
    """Until no job is left, not even a waiting one or one of a side queue."""
    wait_until(lambda: not backend.counts(), 60, lambda: f"{backend.counts()} to go")
