import importlib.util
import sys
from pathlib import Path

import pytest

import queuekit
from tests.dispatch.in_process import memory, root  # noqa: F401
from tests.support import ledger
from tests.transactions.conftest import open_shop, shop  # noqa: F401


@pytest.fixture
def install(monkeypatch):
    """Gives a project the jobs of `flow_jobs.py`, and returns them for this process to dispatch."""

    def install(app, more="", source="flow_jobs.py"):
        source = Path(__file__).with_name(source).read_text() + more
        spec = importlib.util.spec_from_file_location("jobs", app.project.write("jobs.py", source))
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "ledger", ledger)
        monkeypatch.setattr(ledger, "FILE", app.project.path / ledger.FILE.name)
        spec.loader.exec_module(module)
        app.project.env["QUEUE_IMPORTS"] = "jobs"
        queuekit.configure(**app.project.env)
        return module

    return install


@pytest.fixture
def jobs(app, install):
    return install(app)


@pytest.fixture
def beside_redis(store, shared_server):
    """The settings for a queue on Redis, with `store` as the application's database."""
    return store.env | shared_server("redis").env
