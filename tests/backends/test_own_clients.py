"""The caller's own Engine or Redis client is used, left as it was, and never closed."""

from contextlib import closing

import pytest
import redis
import redis.asyncio
from sqlalchemy import event

from queuekit.errors import ConfigError, OutcomeUnknown
from queuekit.testing.conformance.steps import PATIENCE, hold, ids, job, settle, take
from tests.backends.sql import engine_of, table


def without_address(store):
    return {key: store.env[key] for key in ("QUEUE_CONNECTION", "QUEUE_PREFIX")}


def exercise(backend):
    with closing(backend.watch()) as watcher:
        backend.push([job("a", payload=b"\xff"), job("b")])
        assert watcher.wait(PATIENCE) in (None, {"default"})
    (held,) = take(backend, 1)
    assert held.payload == b"\xff"
    settle(backend, [held])
    assert "error" not in {each.level for each in backend.diagnose()}


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_an_engine(store, connect):
    with engine_of(store.server.url, pool_size=1, max_overflow=0) as engine:
        backend = connect(without_address(store), {"engine": engine})
        exercise(backend)
        pool, closed = engine.pool, []
        event.listen(engine, "close", lambda *details: closed.append(details))
        backend.close()
        assert (engine.pool, pool.checkedin(), closed) == (pool, 1, [])
        with engine.connect() as connection:
            assert connection.exec_driver_sql(f"DELETE FROM {table(store, 'jobs')}").rowcount == 1
            connection.rollback()
        assert ids(take(connect(without_address(store) | backend.export_settings()))) == ["b"]


@pytest.mark.stores("redis")
@pytest.mark.parametrize("options", [{"protocol": 2}, {"protocol": 3, "decode_responses": True}])
def test_a_redis_client(store, connect, options):
    with store.server.client(db=3, **options) as client:
        backend = connect(without_address(store), {"redis": client})
        exercise(backend)
        before = client.client_id()
        backend.close()
        assert client.client_id() == before
        assert ids(take(connect(without_address(store) | backend.export_settings()))) == ["b"]
    assert connect(store.env).counts() == {}


@pytest.mark.stores("cluster")
def test_a_cluster_client(store, connect):
    with redis.RedisCluster.from_url(store.server.primaries[0].url) as client:
        backend = connect(without_address(store), {"redis": client})
        exercise(backend)
        before = client.client_id(target_nodes=client.PRIMARIES)
        backend.close()
        assert client.client_id(target_nodes=client.PRIMARIES) == before
        assert ids(take(connect(without_address(store) | backend.export_settings()))) == ["b"]
        for node in client.get_nodes():
            client.get_redis_connection(node).connection_pool.disconnect()


@pytest.mark.stores("redis")
def test_a_client_that_retries_sends_no_write_twice(store, connect):
    retry = redis.retry.Retry(redis.backoff.NoBackoff(), 10)
    with store.proxy() as proxy, redis.Redis.from_url(proxy.url, retry=retry) as client:
        backend = connect(without_address(store), {"redis": client})
        hold(backend, "held")
        backend.push([job("a"), job("b")])
        proxy.drop_replies(b"EVAL", close=True)
        with pytest.raises(OutcomeUnknown):
            take(backend, 1)
        proxy.heal()
        assert ids(take(backend)) == ["b"]


def test_an_async_redis_client_is_refused(connect):
    with pytest.raises(ConfigError, match=r"takes a redis\.Redis.*asyncio"):
        connect({"QUEUE_CONNECTION": "redis"}, {"redis": redis.asyncio.Redis()})
