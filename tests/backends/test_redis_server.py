"""What the backend leaves on a Redis server, and what it needs from one."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from queuekit.contracts import Attempts, Block, Filter, Outcome, Result, Signal, Wait
from queuekit.contracts.queues import side_queue
from queuekit.errors import BackendFull, ConfigError, OutcomeUnknown, WriteRefused
from queuekit.testing.conformance.steps import (
    EACH,
    HOUR,
    PAST,
    PATIENCE,
    QUEUE,
    STATES,
    hold,
    ids,
    job,
    limited,
    numbered,
    one_of_each,
    settle,
    take,
)
from queuekit_redis import keys as key_map
from tests.servers import Redis

ROOT = Path(__file__).parents[2]
SIDE = side_queue(QUEUE)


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
    """Jobs in every condition, with signals, a result, a block of history, a pause and a record."""
    leases = one_of_each(backend)
    backend.remove(QUEUE, "ready", ["ready", "due", "expired"])
    leases["cancelled"] = hold(backend, "cancelled", key="fc")
    backend.cancel(QUEUE, ["cancelled"], ["running"])
    backend.push([job("blocked", key="fc"), job("ready"), job("due", at=PAST), job("expired")])
    backend.push([job("urgent", priority=5), job("bulky", payload=b"x" * 5000), job("side", SIDE)])
    backend.push([job(f"w{fails}", wait=Wait(9, HOUR, fails)) for fails in (False, True)])
    backend.signal([Signal(QUEUE, "wTrue", name, b"value") for name in "abc"])
    groups = limited("slots", concurrency=1), limited("ordered", concurrency=1, ordered=1), "free"
    for n, group in enumerate(groups):
        backend.push([job(f"g{n}{mode}", key=f"{mode}{mode}{n}", group=group) for mode in "sdf"])
    settle(backend, results=[Result("r", b"1", HOUR)], history=Block("1" * 32, "a", "b", b"", b"x"))
    backend.pause(QUEUE, HOUR)
    backend.write_record("worker", "a", b"", HOUR)
    return leases


def drain(backend, leases):
    backend.write_record("worker", "a", b"", 0)
    backend.pause(QUEUE, 0)
    assert backend.renew([leases["running"]], HOUR) == set()
    assert backend.reclaim(QUEUE, leases["running"].token, crashed=True) == 1
    assert backend.revive(QUEUE, {"failed": None}) == {"failed"}
    assert backend.remove(QUEUE, "delayed", ["delayed"]) == {"delayed"}
    assert not backend.signal([Signal(QUEUE, id) for id in ("waiting", "wTrue")]).absent
    assert ids(backend.cancel(QUEUE, ["wFalse"], ["waiting"])) == ["wFalse"]
    done = [replace(leases["cancelled"], cancelled=True)]
    settle(backend, done, removed=["wFalse"], consumed=[("wTrue", "b")])
    settle(backend, results=[Result("r", b"", 0)])
    settle(backend, [], [Outcome(each, "release", Attempts(1), 0) for each in take(backend)])
    first = take(backend, 1)[0]
    successor = job(first.id, key="sk", group="g")
    settle(backend, [], [Outcome(first, "replace", successor=successor)])
    for queue in QUEUE, SIDE:
        while held := take(backend, queue=queue):
            settle(backend, held)
    assert backend.counts() == {}
    assert backend.trim_history("", 0).bytes == 0


@pytest.mark.stores("redis")
def test_no_key_has_a_ttl_and_a_drain_leaves_only_the_baseline(store, backend):
    def keys():
        return set(store.server.execute("KEYS", f"{store.prefix}:*"))

    leases = fill(backend)
    assert len(keys()) > 25
    mapped = {name.split("<")[0] for name in re.findall(r"^    (\S+)", key_map.__doc__, re.M)}
    used = {re.search(r"}:(?:side:)?(\w+:?)", key)[1] for key in keys()}
    assert used <= mapped
    assert all(f"`{name}" in (ROOT / "docs/redis.md").read_text() for name in mapped)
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
    settle(backend, [hold(backend, "a")])


def test_a_full_server_refuses_jobs_and_can_be_drained(server, connect):
    leases = fill(connect(server.env))
    server.execute("CONFIG", "SET", "maxmemory", "1")
    backend = connect(server.env)
    for queue in QUEUE, SIDE, "new":
        with pytest.raises(BackendFull, match="maxmemory"):
            backend.push([job(id, queue) for id in numbered(3)])
    for fields in {"key": "snew"}, {"key": "dd0"}, {"group": "free"}, {"wait": Wait()}:
        with pytest.raises(BackendFull, match="maxmemory"):
            backend.push([job("a", **fields)])
    drain(backend, leases)


@pytest.mark.stores("redis")
def test_jobs_that_no_replica_confirms_are_reported(store, backend, connect):
    with pytest.raises(OutcomeUnknown, match="0 of 1 replicas"):
        connect(store.env, REDIS_WAIT_REPLICAS="1", REDIS_TIMEOUT="3").push([job("a")])
    assert ids(take(backend)) == ["a"]


def test_the_documented_acl_names_every_command_of_the_scripts():
    scripts = "".join(path.read_text() for path in ROOT.glob("queuekit_redis/src/*/lua/**/*.lua"))
    commands = {f"+{name.lower()}" for name in re.findall(r"(?:call|later)\('(\w+)'", scripts)}
    assert "+zadd" in commands
    assert commands <= {rule.removesuffix("|usage") for rule in documented_acl()}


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
    backend.migrate()
    with closing(backend.watch()) as watcher:
        backend.push([job("side", SIDE)])
        assert watcher.wait(PATIENCE) == {SIDE}
    leases = fill(backend)
    assert sorted(ids(backend.find(list(EACH)))) == sorted(EACH)
    assert all(backend.browse(QUEUE, state, 0, 10) for state in STATES)
    assert all(backend.scan(QUEUE, state, Filter(), 10).items for state in STATES)
    assert backend.scan_results().items and backend.scan_records("worker").items
    assert backend.read_history(backend.list_history(1))
    assert backend.survey().paused == {QUEUE}
    assert {each.topic for each in backend.diagnose() if each.level != "ok"} == {"persistence"}
    drain(backend, leases)

    for node in nodes:
        node.execute("ACL", "SETUSER", store.prefix, "-hsetnx")
    with pytest.raises(ConfigError, match=r"denies a command.*docs/redis\.md"):
        backend.push([job("a")])
    assert [each.fix[:12] for each in backend.diagnose() if each.level == "error"] == [
        "Add +hsetnx "
    ]
