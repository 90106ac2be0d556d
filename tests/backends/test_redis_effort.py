"""How much work Redis does for a call, and the calls that take several steps to keep that small."""

import random

import pytest

from queuekit.contracts import Attempts, Block, Filter, Outcome, Result, Signal, Wait
from queuekit.contracts.queues import side_queue
from queuekit.testing.conformance.steps import (
    HOUR,
    PAST,
    QUEUE,
    ids,
    job,
    numbered,
    push_all,
    settle,
    stored,
    take,
)
from tests.deployed.effort import effort

pytestmark = pytest.mark.stores("redis")
FEW = 40


def scanned(backend, state, limit):
    cursor, found = "", []
    while cursor is not None:
        page = backend.scan(QUEUE, state, Filter(), limit, cursor)
        cursor, found = page.cursor, found + ids(page.items)
    return found


def test_a_thousand_jobs_are_signalled_reserved_and_settled_in_few_commands(store, backend):
    every, held = numbered(1000), []
    backend.push([job(id, wait=Wait()) for id in every])
    signals = [Signal(QUEUE, id, "previous", b"1") for id in every]
    results = [Result(id, b"1", HOUR) for id in every]
    assert effort(store, backend, lambda: backend.signal(signals)) < FEW
    assert effort(store, backend, lambda: held.extend(take(backend))) < FEW
    assert effort(store, backend, lambda: settle(backend, held, results=results)) < FEW
    assert ids(held) == every and backend.counts() == {}


def test_a_thousand_signals_to_one_job_take_few_commands(store, backend):
    backend.push([job("batch", wait=Wait(3000))])
    for round in range(3):
        signals = [Signal(QUEUE, "batch", f"{round}{name}") for name in numbered(1000)]
        assert effort(store, backend, lambda signals=signals: backend.signal(signals)) < FEW
    held = take(backend)
    assert effort(store, backend, lambda: settle(backend, held)) < FEW
    assert ids(held) == ["batch"]


def test_a_drained_side_queue_adds_nothing_to_a_survey(store, backend):
    def survey():
        backend.survey()
        return effort(store, backend, backend.survey)

    queues = numbered(10)
    for queue in queues:
        backend.push([job("a", queue)])
        settle(backend, take(backend, queue=queue))
    before = survey()
    for queue in map(side_queue, queues):
        backend.push([job("a", queue)])
        settle(backend, take(backend, queue=queue))
    assert survey() == before < 7 * len(queues)


def test_cancelling_a_large_job_does_not_read_its_record(store, backend):
    backend.push([job("a", payload=b"x" * 5000, headers="h")])
    store.server.execute("HSET", f"{store.prefix}:{{default}}:jobs", "a", "other\nother\n")
    (found,) = backend.cancel(QUEUE, ["a"], ["ready"])
    assert (found.name, found.headers, found.payload) == ("shop.ship", "h", b"")


def test_long_attempts_are_kept_out_of_the_marks_and_shorten_a_reserve(store, backend):
    long = Attempts(1, 0, "no", "x" * 100_000)
    backend.push([job(id, attempts=long) for id in numbered(30)])
    held = take(backend, seconds=0)
    assert 1 < len(held) < 15
    settle(backend, [], [Outcome(take(backend, 1)[0], "fail")])
    assert stored(backend, held[0].id).attempts == Attempts(2, 1, "no", long.notes)
    assert max(map(len, store.server.execute("HVALS", f"{store.prefix}:{{default}}:marks"))) < 100


def test_each_job_has_its_own_wait_however_the_times_are_shared(backend):
    times = [PAST + n for n, count in enumerate([30, 1, 20, 1, 1, 15, 2]) for _ in range(count)]
    backend.push([job(id, at=at) for id, at in zip(numbered(len(times)), times, strict=True)])
    backend.push([job("later", at=PAST + 50, priority=-1)])
    waited = backend.reserve(QUEUE, 100, "t", HOUR).waited
    assert [round(waited[0] - each) for each in waited] == [at - PAST for at in times] + [50]


def test_thousands_of_groups_are_browsed_and_scanned_in_steps(backend):
    every = numbered(2500)
    push_all(backend, [job(id, group=id) for id in every])
    pages = [backend.browse(QUEUE, "ready", offset, 900) for offset in range(0, 2700, 900)]
    assert [id for page in pages for id in ids(page)] == every
    assert ids(backend.browse(QUEUE, "ready", 2499, 5)) == every[-1:]
    assert sorted(scanned(backend, "ready", 77)) == every


def test_jobs_failed_by_their_deadlines_are_merged_with_the_other_failed_ones(backend):
    rng, jobs = random.Random(1), []
    for id in rng.sample([a + b for a in "aB1zZ" for b in ("", *"aB1zZ")], 30):
        how = rng.choice([{"failed": True}, {"wait": Wait(seconds=0, fails=True)}])
        jobs.append(job(id, at=PAST + rng.randrange(4), **how))
    backend.push(jobs)
    order = ids(sorted(jobs, key=lambda each: (each.at, each.id)))
    for offset in range(32):
        assert ids(backend.browse(QUEUE, "failed", offset, 4)) == order[offset : offset + 4]
    assert scanned(backend, "failed", 3) == order[::-1]


def test_thousands_of_blocks_are_searched_and_trimmed_in_steps(backend):
    rng = random.Random(2)
    blocks = [Block(f"{n:032x}", id, id, b"s", b"d") for n, id in enumerate(numbered(4500))]
    for block in blocks:
        settle(backend, queue=rng.choices("abc", [40, 1, 1])[0], history=block)
    keys = [block.key for block in blocks]
    for n in range(10):
        assert [each.key for each in backend.list_history(5, id=blocks[n].first_id)] == [keys[n]]
    assert [each.key for each in backend.list_history(5000)] == keys[::-1]
    left = backend.trim_history("", 1000 * blocks[0].size)
    assert (left.bytes, left.oldest_key) == (1000 * blocks[0].size, keys[-1000])
