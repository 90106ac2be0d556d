"""A Redis at its maxmemory drops history, then refuses jobs, and stays bounded while it drains."""

import os

import pytest

from queuekit.contracts import Attempts, Block, Outcome, Result, Signal, Wait
from queuekit.errors import BackendFull
from queuekit.testing.conformance.steps import (
    HOUR,
    QUEUE,
    eventually,
    hold,
    ids,
    job,
    numbered,
    settle,
    take,
)
from tests.servers import Redis, RedisCluster

MB = 1 << 20
LIMIT = 20 * MB
LARGE = b"x" * 100_000


@pytest.fixture
def server():
    with Redis(options={"maxmemory": LIMIT}) as server:
        yield server


@pytest.fixture
def backend(server, connect):
    return connect(server.env)


def used(server):
    with server.client() as client:
        return client.info("memory")["used_memory"]


def block(number):
    return Block(f"{number:032x}", "a", "z", b"summary", LARGE)


def block_numbers(backend, queue=None):
    return sorted(int(entry.key, 16) for entry in backend.list_history(1000, queue=queue))


def push_until_full(backend, **fields):
    """Returns the error's text."""
    with pytest.raises(BackendFull) as caught:
        for id in numbered(1000):
            backend.push([job(id, payload=LARGE, **fields)])
    return str(caught.value)


@pytest.mark.parametrize("payload", [b"x" * 4000, LARGE], ids=["plain", "large"])
def test_the_oldest_history_of_any_queue_goes_before_a_push_is_refused(backend, payload):
    for number in range(100):
        settle(backend, queue=f"q{number % 3}", history=block(number))
    settle(backend, results=[Result("kept", LARGE, HOUR)])
    lengths, pushed, count = set(), 0, len(LARGE) // len(payload)
    with pytest.raises(BackendFull, match="no history left"):
        for step in range(1000):
            backend.push([job(f"j{step}x{n}", payload=payload) for n in range(count)])
            pushed += count
            left = block_numbers(backend)
            assert left == list(range(100 - len(left), 100))
            lengths.add(len(left))
    assert len(lengths) > 10, "History should go a little at a time."
    assert backend.history_size().bytes == 0
    assert backend.counts()[QUEUE].ready == pushed
    assert ids(backend.read_results(["kept"])) == ["kept"]


def test_new_history_takes_the_place_of_old(server, backend):
    for number in range(400):
        settle(backend, [hold(backend, "a")], history=block(number))
    left = block_numbers(backend)
    assert len(left) > 100 and left == list(range(400 - len(left), 400))
    assert used(server) < LIMIT + MB


def test_expired_results_go_before_history(server, backend):
    settle(backend, history=block(1))
    for id in numbered(100):
        settle(backend, results=[Result(id, LARGE, 0.001)])
    eventually(lambda: not backend.read_results(numbered(100)))
    server.execute("CONFIG", "SET", "maxmemory", 5 * MB)
    hold(backend, "a")
    assert block_numbers(backend) == [1]


def test_large_results_keep_redis_bounded_and_none_is_dropped(server, backend):
    backend.push([job(id) for id in numbered(1000)])
    kept = []
    with pytest.raises(BackendFull) as caught:
        while True:
            (held,) = take(backend, 1)
            settle(backend, [held], results=[Result(held.id, LARGE, HOUR)])
            kept.append(held.id)
    assert LIMIT < used(server) < 1.3 * LIMIT
    assert caught.match(rf"It holds about 2\d\.\d MB in {len(kept)} kept results.*keep_result")
    assert "drain" not in str(caught.value) and "other data" not in str(caught.value)
    assert backend.renew([held], HOUR) == set(), "The refused settlement should change nothing."
    assert backend.read_results([held.id]) == []
    assert all(backend.read_results([id]) for id in kept)
    with pytest.raises(BackendFull, match="kept results"):
        backend.push([job("new")])


def test_far_past_the_limit_only_what_adds_more_than_it_frees_is_refused(server, backend):
    first, failing = hold(backend, "first"), hold(backend, "failing")
    large = hold(backend, "large", payload=LARGE)
    backend.push([job(id, wait=Wait()) for id in ("second", "third")])
    settle(backend, results=[Result("old", LARGE, HOUR)])
    server.execute("CONFIG", "SET", "maxmemory", 1)

    assert not backend.signal([Signal(QUEUE, "first", "value", LARGE)]).absent
    with pytest.raises(BackendFull):
        settle(backend, [first], signals=[Signal(QUEUE, "second", "value", LARGE * 2)])
    with pytest.raises(BackendFull):
        settle(backend, [first], jobs=[job("next", payload=LARGE * 2)])
    settle(backend, [first], signals=[Signal(QUEUE, "second", "value", LARGE)], history=block(1))
    (second,) = take(backend)
    passed_on = [Signal(QUEUE, "third", "value", LARGE)]
    settle(backend, consumed=[(second.id, "value")], signals=passed_on)
    settle(backend, [large], results=[Result("large", LARGE[:5000], HOUR)])
    settle(backend, results=[Result("old", b"", 0), Result("new", LARGE[:5000], HOUR)])
    settle(backend, [second], [Outcome(failing, "fail", Attempts(1, notes="x" * 5000))])

    assert backend.read_signals(QUEUE, ["third"]).items == passed_on
    assert sorted(ids(backend.read_results(["old", "large", "new"]))) == ["large", "new"]
    assert block_numbers(backend) == []


@pytest.mark.parametrize(
    ("fields", "state", "remedy"),
    [
        ({}, "ready", "Let workers drain"),
        ({"failed": True}, "failed", "queuekit prune"),
        ({"delay": HOUR}, "delayed", "Wait for the delayed"),
    ],
)
def test_the_error_names_the_jobs_by_queue_and_state(backend, fields, state, remedy):
    backend.push([job("a", "mail", wait=Wait())])
    text = push_until_full(backend, **fields)
    count = getattr(backend.counts()[QUEUE], state)
    assert f" MB in {count + 1} jobs (default: {count} {state}; mail: 1 waiting). " in text
    assert "maxmemory of 20.0 MB" in text and remedy in text


def test_the_error_names_other_data(server, backend):
    server.execute("SET", "cache", os.urandom(7 * MB).hex()[: 7 * MB])
    server.execute("COPY", "cache", "more")
    text = push_until_full(backend)
    assert " MB in other data" in text.partition(", and about")[0]
    assert "Move the other data" in text


def test_a_server_that_hides_its_memory_is_still_explained(server, backend):
    server.execute("ACL", "SETUSER", "default", "-memory", "-info")
    text = push_until_full(backend)
    assert f"It holds {backend.counts()[QUEUE].ready} jobs (default: " in text
    settle(backend, take(backend, 1), results=[Result("a", b"1", HOUR)])


def test_a_full_shard_drops_only_its_own_history(connect):
    with RedisCluster() as cluster:
        backend = connect(cluster.env)
        full = cluster.owner_of(cluster.slot_of("a"))
        assert full is not cluster.owner_of(cluster.slot_of("b"))
        for number, queue in enumerate("ba"):
            settle(backend, queue=queue, jobs=[job("j", queue)], history=block(number))
        full.execute("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(BackendFull, match=r"1 job \(a: 1 ready\)"):
            backend.push([job("k", "a")])
        assert block_numbers(backend) == [0]
