from contextlib import closing

import pytest

import queuekit
from queuekit.settings import connections
from queuekit.settings.connections import Configuration
from tests.support import Store


@pytest.fixture
def redis(shared_server, store):
    """A Redis queue with the same prefix as `store`, which is a database."""
    first = Store.on(shared_server("redis"), "redis")
    return Store("redis", first.server, store.env | first.env | {"QUEUE_PREFIX": store.prefix})


@pytest.fixture
def database(store, tmp_path):
    with closing(Configuration(store.env, tmp_path, {})) as configuration:
        yield configuration.connection().backend


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Points this process's own dispatches at some settings."""
    monkeypatch.chdir(tmp_path)
    connections.reset()
    yield lambda env: queuekit.configure(**env)
    connections.reset()
