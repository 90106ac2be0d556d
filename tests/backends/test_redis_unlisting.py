"""Emptied queues come off Redis's list, and nothing that they hold or get later is lost."""

import random
from functools import partial

import pytest

from queuekit.contracts import Result
from queuekit.testing.conformance.steps import (
    HOUR,
    block,
    block_key,
    block_numbers,
    hold,
    job,
    results_of,
    scanned,
    settle,
)
from queuekit_redis import unlisting
from tests.support import wait_until

pytestmark = pytest.mark.stores("redis", "cluster")


def listed(backend):
    return set(backend._store.queues(lambda dormant: False))


def unlist(backend, *queues):
    unlisting.unlist(backend._store, queues or sorted(listed(backend)))


def use_once(backend, number, seconds=HOUR):
    id = f"j{number:04}"
    results = [Result(id, b"kept", seconds)] if number % 2 else []
    held = hold(backend, id, queue=f"q{number}")
    settle(backend, [held], history=block(number, id, id), results=results)


def test_surveys_take_off_the_unused_queues_once_there_are_many(backend):
    for number in range(unlisting.MOST_UNUSED + 1):
        use_once(backend, number)
    backend.push([job("a", "failed", at=1, failed=True), job("b", "@side:side")])
    backend.pause("paused", None)
    wait_until(lambda: backend.survey() and listed(backend) == {"failed", "side", "paused"})
    backend.push([job("c", "q3")])
    backend.pause("q4", None)
    assert backend.survey().paused == {"paused", "q4"}
    assert backend.survey().waits.keys() == {"@side:side", "q3"}


def test_history_and_results_read_the_same_from_dormant_queues(backend):
    for number in range(1, 260):
        use_once(backend, number)
    for number in range(300, 520):  # One queue has more blocks than a summary looks at.
        settle(backend, queue="q7", history=block(number, f"k{number}", f"k{number}"))

    def read():
        return (
            backend.history_size(),
            [block_numbers(backend, 7, before=block_key(n)) for n in (1, 5, 9, 200, 305, 999)],
            [block_numbers(backend, id=id) for id in ("j0007", "j0100", "k519", "z")],
            [results_of(backend, *ids) for ids in (["j0003"], ["j0002"], ["j0001", "j0259"])],
            sorted(each.id for each in scanned(backend.scan_results)),
        )

    before = read()
    unlist(backend)
    assert (listed(backend), read()) == (set(), before)

    assert backend.replace_history("q9", [block_key(9)], None)
    assert backend.history_size().bytes == before[0].bytes - block(9).size
    left = backend.trim_history(block_key(150), 10**9)
    assert (left.oldest_key, block_numbers(backend)[-1]) == (block_key(150), 150)
    unlist(backend)
    assert backend.trim_history("", 3 * block(519).size).oldest_key == block_key(517)


@pytest.mark.stores("redis")
def test_a_queue_leaves_nothing_behind_once_its_results_and_history_are_gone(store, backend):
    use_once(backend, 1, seconds=0.001)
    unlist(backend)
    wait_until(backend.expire_results)
    backend.expire_results()
    backend.trim_history("", 0)
    unlist(backend)
    assert store.server.execute("KEYS", f"{store.prefix}:*") in (
        [f"{store.prefix}:{{@}}:meta"],
        [f"{store.prefix}:{{@}}:meta".encode()],
    )


def test_no_job_is_hidden_however_a_push_and_an_unlisting_interleave(backend, monkeypatch):
    """Between any two calls of a push there may be some steps of an unlisting, or all three."""
    store, chance = backend._store, random.Random(13)
    run_all = store.transport.run_all

    def steps(queue):
        token = f"{chance.random()}"
        yield run_all([("leave_list", "@", ("begin", token, queue, ""))])
        yield (unused := run_all([("mark_unlisted", queue, ())])[0])
        yield run_all([("leave_list", "@", ("end", token, queue, "" if unused else "listed"))])

    def with_steps(begun, queue, calls, replicas=0):
        for _ in range(chance.choice([0, 0, 1, 3])):
            if chance.random() < 0.3:
                begun.append(steps(queue))
            next(chance.choice(begun), None)
        return run_all(calls, replicas)

    for number in range(300):
        queue, begun = f"q{number % 5}", []
        begun.append(steps(queue))
        with monkeypatch.context() as patch:
            patch.setattr(store.transport, "run_all", partial(with_steps, begun, queue))
            backend.push([job(f"j{number}", queue)])
        for each in begun[:: chance.choice([1, 2])]:  # The others are killed where they are.
            list(each)
        assert queue in listed(backend)
        assert backend.remove(queue, "ready", [f"j{number}"])
        if number % 2:
            unlist(backend, queue)
