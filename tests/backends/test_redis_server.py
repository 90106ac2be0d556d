"""What the backend leaves on a Redis server, and what it needs from one."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from queuekit.contracts import Attempts, Outcome
from queuekit.errors import BackendFull, ConfigError, OutcomeUnknown, WriteRefused
from queuekit.testing.conformance.steps import (
    EACH,
    HOUR,
    PATIENCE,
    QUEUE,
    STATES,
    hold,
    ids,
    job,
    limited,
    numbered,
    one_of_each,
    take,
)
from tests.servers import Redis

ROOT = Path(__file__).parents[2]


@pytest.fixture
def server():
    with Redis() as server:
        yield server


def documented_acl():
    (rules,) = re.findall(
        r"ACL SETUSER queuekit (.*?)```", (ROOT / "docs/redis.md").read_text(), re.S
    )
    return rules.split()


def fill(backend):
    """Jobs in every condition, a pause and a record."""
    leases = one_of_each(backend)
    backend.push([job("urgent", priority=5), job("bulky", payload=b"x" * 5000)])
    groups = limited("slots", concurrency=1), limited("ordered", concurrency=1, ordered=1), "free"
    for n, group in enumerate(groups):
        backend.push([job(f"g{n}{mode}", key=f"{mode}{mode}{n}", group=group) for mode in "sdf"])
    backend.pause(QUEUE, HOUR)
    backend.write_record("worker", "a", b"", HOUR)
    return leases


def drain(backend, leases):
    backend.write_record("worker", "a", b"", 0)
    backend.pause(QUEUE, 0)
    assert backend.renew([leases["running"]], HOUR) == set()
    assert backend.reclaim(QUEUE, leases["running"].token, crashed=True) == 1
    assert backend.revive(QUEUE, ["failed"]) == {"failed"}
    assert backend.remove(QUEUE, "delayed", ["delayed"]) == {"delayed"}
    backend.settle([], [Outcome(each, "release", Attempts(1), 0) for each in take(backend)])
    first = take(backend, 1)[0]
    backend.settle([], [Outcome(first, "replace", successor=job(first.id, key="sk", group="g"))])
    while held := take(backend):
        assert backend.settle(held) == set()
    assert backend.counts() == {}


@pytest.mark.stores("redis")
def test_no_key_has_a_ttl_and_a_drain_leaves_only_the_baseline(store, backend):
    def keys():
        return set(store.server.execute("KEYS", f"{store.prefix}:*"))

    leases = fill(backend)
    assert len(keys()) > 10
    assert {store.server.execute("TTL", key) for key in keys()} == {-1}
    drain(backend, leases)
    baseline = "{@}:meta", "{@}:queues", "{default}:meta"
    assert keys() == {f"{store.prefix}:{key}" for key in baseline}


@pytest.mark.stores("redis")
def test_a_damaged_record_keeps_its_bytes(store, backend):
    backend.push([job("a"), job("b")])
    store.server.execute("HSET", f"{store.prefix}:{{default}}:jobs", "a", "junk")
    assert [(each.name, each.payload) for each in take(backend)] == [
        ("", b"junk"),
        ("shop.ship", b"b"),
    ]


def test_scripts_that_the_server_forgot_are_sent_again(server, connect):
    backend = connect(server.env)
    held = hold(backend, "a")
    server.execute("SCRIPT", "FLUSH")
    assert backend.renew([held], HOUR) == set()
    hold(backend, "b")


def test_a_server_that_could_evict_jobs_is_refused(server, connect):
    server.execute("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    assert connect(server.env).counts() == {}
    server.execute("CONFIG", "SET", "maxmemory", "100mb")
    with pytest.raises(ConfigError, match=r"allkeys-lru.*noeviction.*QUEUE_ALLOW_EVICTION"):
        connect(server.env).push([job("a")])
    hold(connect(server.env, QUEUE_ALLOW_EVICTION="true"), "b")
    server.execute("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    hold(connect(server.env), "c")


def test_a_missing_append_only_file_is_a_warning(server, connect):
    backend = connect(server.env)
    assert [each.topic for each in backend.diagnose() if each.level != "ok"] == ["persistence"]
    server.execute("CONFIG", "SET", "appendonly", "yes")
    assert {each.level for each in backend.diagnose()} == {"ok"}


@pytest.mark.parametrize("limit", ["proto-max-bulk-len", "client-query-buffer-limit"])
def test_data_over_a_limit_is_refused_and_is_no_outage(server, connect, limit):
    server.execute("CONFIG", "SET", limit, "1mb")
    backend = connect(server.env)
    for size in 2_000_000, 18_000_000:
        with pytest.raises(WriteRefused, match=limit):
            backend.write_record("result", "a", b"x" * size, 60)
    assert backend.settle([hold(backend, "a")]) == set()


def test_a_full_server_refuses_jobs_and_can_be_drained(server, connect):
    leases = fill(connect(server.env))
    server.execute("CONFIG", "SET", "maxmemory", "1")
    backend = connect(server.env)
    for queue in QUEUE, "new":
        with pytest.raises(BackendFull, match="maxmemory"):
            backend.push([job(id, queue) for id in numbered(3)])
    for traits in {"key": "snew"}, {"key": "dd0"}, {"group": "free"}:
        with pytest.raises(BackendFull, match="maxmemory"):
            backend.push([job("a", **traits)])
    drain(backend, leases)


@pytest.mark.stores("redis")
def test_jobs_that_no_replica_confirms_are_reported(store, backend, connect):
    with pytest.raises(OutcomeUnknown, match="0 of 1 replicas"):
        connect(store.env, REDIS_WAIT_REPLICAS="1", REDIS_TIMEOUT="3").push([job("a")])
    assert ids(take(backend)) == ["a"]


def test_the_documented_acl_names_every_command_of_the_scripts():
    scripts = "".join(path.read_text() for path in ROOT.glob("queuekit_redis/src/*/lua/**/*.lua"))
    commands = {f"+{name.lower()}" for name in re.findall(r"call\w*\('(\w+)'", scripts)}
    assert "+zadd" in commands
    assert commands <= set(documented_acl())


@pytest.mark.stores("redis", "cluster", "redis62", "redis8", "valkey")
def test_the_documented_acl_is_enough(store, connect):
    rules = [rule.replace("queuekit", store.prefix) for rule in documented_acl()]
    nodes = store.server.primaries if store.name == "cluster" else [store.server]
    for node in nodes:
        node.execute("ACL", "SETUSER", store.prefix, *rules)
    env = store.env | {"REDIS_USERNAME": store.prefix, "REDIS_PASSWORD": "change-me"}
    if store.name != "cluster":
        env["REDIS_URL"] = env["REDIS_URL"].removesuffix("/0") + "/1"
    backend = connect(env)
    with closing(backend.watch()) as watcher:
        leases = fill(backend)
        assert watcher.wait(PATIENCE) == {QUEUE}
    assert sorted(ids(backend.find(list(EACH)))) == sorted(EACH)
    assert all(backend.browse(QUEUE, state, 0, 10) for state in STATES)
    assert backend.survey().paused == {QUEUE}
    assert {each.topic for each in backend.diagnose() if each.level != "ok"} == {"persistence"}
    drain(backend, leases)

    for node in nodes:
        node.execute("ACL", "SETUSER", store.prefix, "-hsetnx")
    with pytest.raises(ConfigError, match=r"denies a command.*docs/redis\.md"):
        backend.push([job("a")])
