from contextlib import ExitStack, closing

import pytest

from queuekit.contracts import ConnectionSettings
from queuekit_redis import RedisBackend
from queuekit_sql import SqlBackend


@pytest.fixture
def connect(tmp_path):
    """Builds a backend from settings and overrides, and closes it after the test."""
    with ExitStack() as stack:

        def build(env, clients=None, **overrides):
            kind = RedisBackend if env["QUEUE_CONNECTION"] == "redis" else SqlBackend
            settings = ConnectionSettings(env | overrides, root=tmp_path, clients=clients or {})
            return stack.enter_context(closing(kind.from_settings(settings)))

        yield build


@pytest.fixture
def backend(store, connect):
    return connect(store.env)
