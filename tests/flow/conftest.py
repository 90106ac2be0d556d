from pathlib import Path

import pytest

from tests.dispatch.in_process import memory, root  # noqa: F401
from tests.support import installing
from tests.transactions.conftest import open_shop, shop  # noqa: F401


@pytest.fixture
def install(monkeypatch):
    """Gives a project the jobs of `flow_jobs.py`, and returns them for this process to dispatch."""

    def install(app, more="", source="flow_jobs.py"):
        source = Path(__file__).with_name(source).read_text() + more
        return installing.install(app, source, monkeypatch)

    return install


@pytest.fixture
def jobs(app, install):
    return install(app)


@pytest.fixture
def beside_redis(store, shared_server):
    """The settings for a queue on Redis, with `store` as the application's database."""
    return store.env | shared_server("redis").env
