"""The fault tests prove nothing unless the servers really crash, fail over and keep their data."""

from pathlib import Path

import psutil
import pytest
import redis

from tests.servers import Redis, RedisCluster, RedisSentinel
from tests.servers.process import is_alive
from tests.support import Store, wait_until


@pytest.mark.stores("all")
def test_an_own_store_keeps_a_write_through_a_crash_and_a_restart(own_store: Store):
    server = own_store.server
    if own_store.name == "cluster":
        node = server.owner_of(server.slot_of("kept"))
    else:
        node = server.primary if own_store.name == "sentinel" else server
    if own_store.kind == "redis":
        node.execute("SET", "kept", "yes")
        read, expected = ("GET", "kept"), "yes"
    else:
        node.execute("CREATE TABLE kept AS SELECT 7 AS n")
        read, expected = ("SELECT n FROM kept",), [(7,)]
    env = server.env

    server.kill()
    server.start()
    assert node.execute(*read) == expected
    server.restart()
    assert node.execute(*read) == expected
    assert server.env == env


def test_a_server_and_its_data_end_with_a_killed_owner(make_project):
    project = make_project({"PYTHONPATH": str(Path(__file__).parents[2])})
    with Redis():  # Skips the test where there is no Redis.
        owner = project.spawn("""
            import signal, ledger
            from tests.servers import Redis

            with Redis() as server:
                ledger.record(server=server.pid, folder=str(server.folder))
                signal.pause()
        """)
    [record] = project.wait_for(1)
    server = psutil.Process(record["server"])

    owner.signal(9)

    wait_until(lambda: not is_alive(server) and not Path(record["folder"]).exists())


def test_tls_needs_the_private_authority_and_users_keep_to_their_rules():
    with Redis(tls=True, password="p@ss/word", users={"app": "on >a:b ~app:* +@all"}) as server:
        with (
            redis.Redis.from_url(server.url) as client,
            pytest.raises(redis.ConnectionError, match="certificate verify failed"),
        ):
            client.ping()
        url = server.url_for("app", "a:b")
        with redis.Redis.from_url(url, ssl_ca_certs=str(server.ca_file)) as client:
            assert client.set("app:key", 1)
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.set("other", 1)


def test_a_cluster_keeps_a_key_through_a_slot_move_and_failovers():
    with RedisCluster(replicas=1) as cluster:
        slot = cluster.slot_of("key")
        first = cluster.owner_of(slot)
        first.execute("SET", "key", "value")

        second = cluster.move_slot(slot)
        assert cluster.owner_of(slot) is second is not first
        third = cluster.fail_over(second)
        assert cluster.owner_of(slot) is third is not second
        assert cluster.fail_over(third, kill=True) is second
        assert second.execute("GET", "key") == "value"


@pytest.mark.parametrize("kill", [False, True])
def test_sentinels_promote_the_replica(kill):
    with RedisSentinel() as group:
        old, replica = group.primary, group.replica

        assert group.fail_over(kill=kill) is replica is group.primary
        assert replica.execute("SET", "key", "value") == "OK"
        assert old.running is not kill
