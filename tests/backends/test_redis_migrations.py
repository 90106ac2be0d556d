"""Format 1 is refused until it is migrated, and a migrated store equals a fresh one."""

import json

import pytest

from queuekit.contracts import FORMAT, Attempts, Signal
from queuekit.contracts.queues import side_queue
from queuekit.errors import ConfigError
from queuekit.testing.conformance.steps import PAST, QUEUE, ids, job, numbered, settle, stored, take
from queuekit_redis.migrations import MIGRATIONS
from tests.backends.test_faults import operations
from tests.backends.test_redis_server import documented_acl
from tests.servers import Redis

JOBS = [
    job("plain", at=PAST),
    job("urgent", at=PAST, priority=5, key="sk"),
    job("failed", at=PAST, failed=True, attempts=Attempts(3, 1, "KeyError: 'é/'", '{"a":[]}')),
    *(job(id, at=PAST, payload=b"x" * 400_000, headers='{"a":1}') for id in numbered(8)),
]


class Upgrade:
    """Stands in for the core's, and notes its calls."""

    def __init__(self, refuses=False, convert=lambda store: None):
        self.calls, self._refuses, self._convert = [], refuses, convert

    def check(self, store, format):
        self.calls.append(("check", format, store.read_records("worker")))
        if self._refuses:
            raise ConfigError("Old workers are alive.")

    def convert(self, store):
        self.calls.append("convert")
        self._convert(store)


@pytest.fixture
def server():
    with Redis() as server:
        yield server


def push_as_format_1(server, jobs):
    """Write the keys that format 1's push writes for these jobs, which have no group or delay."""
    with server.client() as client:
        client.hsetnx("queuekit:{@}:meta", "format", 1)
        for each in jobs:
            base, size = f"queuekit:{{{each.queue}}}:", len(each.payload + each.headers.encode())
            client.sadd("queuekit:{@}:queues", each.queue)
            client.hset(base + "meta", "format", 1)
            record = f"{each.name}\n{each.headers}\n".encode() + each.payload
            client.hset(base + "jobs", each.id, record)
            past = each.attempts
            mark = {"priority": each.priority, "key": each.key, "size": size * (size > 4096)}
            mark["history"] = past and [past.count, past.crashes, past.error, past.notes]
            if mark := {name: value for name, value in mark.items() if value}:
                client.hset(base + "marks", each.id, json.dumps(mark, separators=(",", ":")))
            if each.key:
                client.hset(base + "holders", each.key[1:], each.id)
            if each.failed:
                client.zadd(base + "failed", {each.id: each.at * 1e6})
            else:
                client.zadd(f"{base}ready:{each.priority}", {each.id: each.at * 1e6})
                client.zadd(base + "lines", {each.priority: -each.priority})


def dump(server):
    """Every key's contents. JSON is decoded, because Lua and Python write it differently."""

    def read(client, key):
        if client.type(key) == b"set":
            return client.smembers(key)
        if client.type(key) == b"zset":
            return client.zrange(key, 0, -1, withscores=True)
        decode = json.loads if key.endswith((b":marks", b":attempts")) else bytes
        fields = {field: decode(value) for field, value in client.hgetall(key).items()}
        if key.endswith(b":marks"):
            fields = {id: m | {"attempts_size": "attempts_size" in m} for id, m in fields.items()}
        return fields

    with server.client() as client:
        return {key: read(client, key) for key in client.scan_iter()}


def test_there_is_a_migration_to_each_format():
    assert list(MIGRATIONS) == list(range(2, FORMAT + 1))


def test_an_empty_store_is_stamped_by_its_first_write_and_stays_open_to_old_producers(
    server, connect
):
    writes = lambda b: b.push([job("a")]), lambda b: b.write_record("worker", "a", b"", 60)
    for write in *writes, lambda b: b.migrate():
        server.execute("FLUSHALL")
        backend = connect(server.env)
        assert (backend.counts(), dump(server)) == ({}, {})
        write(backend)
        assert dump(server)[b"queuekit:{@}:meta"] == {b"format": b"1", b"migrated_to": b"2"}


def test_a_store_that_lost_its_data_under_a_worker_is_not_taken_for_format_1(server, connect):
    backend = connect(server.env)
    backend.push([job("a")])
    server.execute("FLUSHALL")
    backend.write_record("worker", "a", b"", 60)
    assert connect(server.env).counts() == {}


@pytest.mark.parametrize("only_records", [False, True])
def test_format_1_is_refused_and_left_alone(server, connect, only_records):
    backend = connect(server.env)
    backend.push([job("a")])
    (held,) = take(backend)
    server.execute("FLUSHALL")
    backend = connect(server.env)
    assert backend.counts() == {}, "Having seen the store empty must not spare it the check."
    if only_records:
        server.execute("HSET", "queuekit:{@}:records:cron", "a", "1  tick")
    else:
        push_as_format_1(server, JOBS)
    before = dump(server)
    for operation in operations(backend, held):
        if operation != backend.diagnose:
            with pytest.raises(ConfigError, match=r"in format 1.*`queuekit migrate`"):
                operation()
    (error,) = (each for each in backend.diagnose() if each.level == "error")
    assert "queuekit migrate" in error.fix
    with pytest.raises(ConfigError, match="Old workers"):
        backend.migrate(Upgrade(refuses=True))
    assert dump(server) == before


def test_a_migrated_store_equals_a_fresh_one_even_if_migrate_was_killed(server, connect):
    connect(server.env).push(JOBS)
    fresh = dump(server)
    server.execute("FLUSHALL")
    push_as_format_1(server, JOBS)

    def killed(store):
        raise KeyboardInterrupt

    backend, upgrade = connect(server.env), Upgrade()
    with pytest.raises(KeyboardInterrupt):
        backend.migrate(Upgrade(convert=killed))
    with pytest.raises(ConfigError, match="queuekit migrate"):
        backend.counts()
    backend.migrate(upgrade)
    assert upgrade.calls == [("check", 1, {}), "convert"]
    assert dump(server) == fresh
    assert stored(backend, "failed").attempts == JOBS[2].attempts


def test_the_conversion_can_use_the_store_while_others_cannot(server, connect):
    def convert(store):
        settle(store, removed=["plain"], jobs=[job("count", side_queue(QUEUE))])
        store.push([job("step", "new")])
        assert not store.signal([Signal("new", "step", "done")]).absent
        with pytest.raises(ConfigError, match="queuekit migrate"):
            backend.counts()

    push_as_format_1(server, JOBS[:1])
    backend = connect(server.env)
    backend.migrate(Upgrade(convert=convert))
    assert set(backend.counts()) == {"new", side_queue(QUEUE)}


def test_jobs_that_an_old_producer_pushes_later_are_like_any_others(server, connect):
    backend = connect(server.env)
    backend.migrate()
    large = [job(id, at=PAST, payload=b"x" * 1_000_000, headers="h") for id in numbered(15)]
    push_as_format_1(server, JOBS[:3] + large)
    assert stored(backend, "failed").attempts == JOBS[2].attempts
    for found in backend.find(ids(large), small=True), backend.cancel(QUEUE, ids(large), ["ready"]):
        assert sorted(ids(found)) == ids(large)
        assert {(each.name, each.headers, each.payload) for each in found} == {
            ("shop.ship", "h", b"")
        }
    settle(backend, removed=ids(large))
    assert backend.push([job("twin", key="sk")]) == {"twin": "urgent"}
    assert ids(take(backend)) == ["urgent", "plain"]


@pytest.mark.stores("redis", "redis62", "redis8", "valkey")
def test_the_acl_is_checked_before_anything_changes(store_name, connect):
    with Redis(build=None if store_name == "redis" else store_name) as server:
        push_as_format_1(server, JOBS)
        server.execute("ACL", "SETUSER", "app", *documented_acl(), "-unlink", "-hstrlen", "-zscan")
        backend = connect(server.env, REDIS_USERNAME="app", REDIS_PASSWORD="change-me")
        before, upgrade = dump(server), Upgrade()
        with pytest.raises(ConfigError, match=r"Add \+hstrlen \+unlink \+zscan to its ACL"):
            backend.migrate(upgrade)
        assert dump(server) == before and "convert" not in upgrade.calls
        server.execute("ACL", "SETUSER", "app", *documented_acl())
        backend.migrate(upgrade)
        assert backend.counts()[QUEUE].failed == 1
