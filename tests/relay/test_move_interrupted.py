"""Moves that are killed between any two writes, while both stores have workers."""

import time
from contextlib import suppress
from unittest.mock import patch

import pytest

from queuekit import PREVIOUS, QueueError, batch, chain, find, find_batch, job
from queuekit.admin import changing
from queuekit.admin.moving import move
from queuekit.contracts import Counts, Envelope, Settlement, Signal, Wait
from queuekit.contracts.queues import side_queue
from queuekit.errors import BackendFull
from queuekit.history.finished import Finished
from queuekit.ids import new_id
from queuekit.lifecycle import moved
from queuekit.lifecycle.ends import Ends
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration
from tests.dispatch.in_process import root  # noqa: F401
from tests.workflows import test_crashing
from tests.workflows.test_crashing import Crash, dispatch, stores  # noqa: F401

SIDE = side_queue("default")


class World(test_crashing.World):
    def work(self, store):
        """A worker's own store is its default connection, to which its jobs dispatch."""
        connections = configuration()._connections
        with patch.dict(connections, {None: configuration().connection_of(store)}):
            return super().work(store)


@pytest.fixture
def world(stores):  # noqa: F811
    world = World(0, stores)
    world.failing = False
    return world


def move_all(old, new, queue=None):
    return move(old, new, queue, lambda *_: None)


def work(world, store, seconds=0):
    """Run what is ready, and what comes due within so long."""
    until = store.now + seconds
    while True:
        while world.work(store):
            pass
        if store.now >= until:
            return
        store.now += 1


def hold(store, queue="default"):
    (held,) = store.reserve(queue, 1, new_id(), 9).jobs
    return held


def succeed(store, held):
    assert not Settler(store).settle(Ends([Finished("succeeded", [held])])).stale


def move_among_workers(world, old, new):
    """Before each of the move's writes, either store's worker may run, or the move may die."""

    def interrupt():
        old.interrupt = new.interrupt = lambda: None
        if (chance := world.random.random()) < 0.1:
            raise Crash
        if chance < 0.6:
            store = world.random.choice([old, old, new])
            store.now += 31 * (chance < 0.2)  # The move has stood still, and its pause is over.
            world.attempt(world.work, store)
        old.interrupt = new.interrupt = interrupt

    old.interrupt = new.interrupt = interrupt
    with suppress(Crash):
        move_all(old, new)
    old.interrupt = new.interrupt = lambda: None


@pytest.mark.parametrize("seed", range(40))
def test_no_step_is_lost_or_stored_twice(stores, seed):  # noqa: F811
    world, (old, new) = World(seed, stores), stores
    world.failing = False
    handle = dispatch(world)
    for _ in range(world.random.randrange(10)):
        world.attempt(world.work, old)
    for _ in range(8):
        move_among_workers(world, old, new)
        batches = [[each.id for each in store.find([handle.id])] for store in stores]
        assert not all(batches)
        for store in world.random.choices([old, new], k=world.random.randrange(8)):
            world.attempt(world.work, store)
    old.now += 31
    move_all(old, new)
    assert not old.counts()
    world.drain(new)
    assert (find_batch(handle.id, connection="new").status(), world.mistakes) == ("succeeded", [])
    assert world.ended >= world.before.keys() - world.catches
    assert not world.ended & world.catches

    assert len(new.ended) == len(set(new.ended))
    assert not new.counts()
    assert not any(map(moved.is_unfinished, stores))


@pytest.mark.parametrize("seed", range(30))
def test_a_cancelled_workflow_leaves_nothing_in_either_store(stores, seed):  # noqa: F811
    world, (old, new) = World(seed, stores), stores
    world.failing = False
    handle = dispatch(world)
    for _ in range(8):
        move_among_workers(world, old, new)
        for store in world.random.choices([old, new], k=world.random.randrange(4)):
            world.attempt(world.work, store)
        if world.random.random() < 0.4:
            for name in stores.values():
                find_batch(handle.id, connection=name).cancel()
    old.now += 31
    move_all(old, new)
    world.drain(new)
    assert (old.counts(), new.counts(), world.mistakes) == ({}, {}, [])
    assert find_batch(handle.id, connection="new").status() in ("succeeded", "cancelled")


def test_a_signal_that_comes_after_the_read_arrives_too(world):
    old, new = world.stores
    old.push([Envelope("a", "default", "job", b"{}", wait=Wait(5))])
    old.signal([Signal("default", "a", "early")])

    def signal_once():
        old.interrupt = lambda: None
        old.signal([Signal("default", "a", "late")])

    old.interrupt = signal_once
    assert move_all(old, new) == 1
    assert {each.name for each in new.read_signals("default", ["a"]).items} == {"early", "late"}


def test_catch_runs_once_for_failures_before_and_after_a_move(world):
    (old, new), caught = world.stores, []

    @job
    def catch():
        caught.append(1)

    (first, a), (_, b) = world.leaf(set()), world.leaf(set())
    world.failing, world.broken = True, {a, b}
    late = world.step.options(delay=100).bind(b)
    handle = batch([first, late], catch=catch.bind()).dispatch()
    work(world, old)
    assert caught == [1]
    move_all(old, new)
    world.drain(new)
    assert (caught, find_batch(handle.id, connection="new").progress().failed) == ([1], 2)
    world.failing = False
    changing.retry_all(new)
    world.drain(new)
    assert (caught, find_batch(handle.id, connection="new").status()) == ([1], "succeeded")


def two_steps(world):
    numbers = [world.leaf(set())[1] for _ in range(2)]
    chain(*(world.step.bind(number) for number in numbers)).dispatch()
    return numbers


def test_a_signal_that_nobody_carries_over_fails_and_a_later_move_revives_it(
    world, monkeypatch, caplog
):
    old, new = world.stores
    monkeypatch.setattr(moved, "MOST_TRIES", 3)
    _, second = two_steps(world)
    held = hold(old)
    assert move_all(old, new) == 1
    old.now += 400 * 86400
    succeed(old, held)
    work(world, old, 5)
    (failed,) = old.browse(SIDE, "failed", 0, 9)
    assert "Run `queuekit move` again" in failed.attempts.error
    assert f"{failed.id} in {SIDE} has failed" in caplog.text
    move_all(old, new)
    work(world, new)
    assert (world.ended, old.counts(), new.counts()) == ({second}, {}, {})


def test_a_repeated_signal_is_dropped_once_the_old_store_is_empty(world):
    old, new = world.stores
    two_steps(world)
    held = hold(old)
    move_all(old, new)
    (step,) = new.browse("default", "waiting", 0, 9)
    new.signal([Signal("default", step.id)])
    work(world, new)
    succeed(old, held)
    work(world, old)
    move_all(old, new)
    work(world, new)
    assert (old.counts(), new.counts()) == ({}, {})


def test_cancelling_a_step_that_stayed_discards_those_that_have_moved(world):
    old, new = world.stores
    two_steps(world)
    held = hold(old)
    move_all(old, new)
    old.reclaim("default", held.token, crashed=False)
    assert find(held.id).cancel()
    work(world, old, 2)
    move_all(old, new)
    work(world, new)
    assert (world.ended, old.counts(), new.counts()) == (set(), {}, {})


def test_a_member_whose_batch_has_moved_adds_to_it_after_its_own_move(world):
    old, new = world.stores
    (_, number), (more, added) = world.leaf(set()), world.leaf(set())
    world.added[number] = [more]
    handle = batch([world.step.options(max_attempts=1).bind(number)]).dispatch()
    held = hold(old)
    move_all(old, new)
    old.reclaim("default", held.token, crashed=False)
    work(world, old)
    move_all(old, new)
    world.drain(new)
    assert world.ended == {number, added}
    assert find_batch(handle.id, connection="new").progress() == (2, 2, 0, 0)


def test_a_workflow_that_is_being_stored_stays_whole(world):
    old, new = world.stores
    (_, a), (_, b) = world.leaf(set()), world.leaf(set())
    old.now = time.time()

    def move_meanwhile():
        old.interrupt = lambda: None
        if not old.counts().get("default", Counts()).ready:
            assert move_all(old, new) == 0
        old.interrupt = move_meanwhile

    old.interrupt = move_meanwhile
    chain(world.step.bind(a), world.step.options(queue="other").bind(b)).dispatch()
    old.interrupt = lambda: None
    work(world, old)
    assert (world.ended, new.counts()) == ({a, b}, {})


def test_one_queue_moves_without_workflows(world):
    old, new = world.stores
    (_, a), (_, b), (_, alone) = (world.leaf(set()) for _ in range(3))
    world.expected[b] = a
    chain(world.step.bind(a), world.step.options(queue="other").bind(b, PREVIOUS)).dispatch()
    world.step.dispatch(alone)
    assert move_all(old, new, "default") == 1
    work(world, new)
    assert world.ended == {alone}
    work(world, old)
    assert (world.ended, world.mistakes) == ({a, b, alone}, [])
    assert not any(store.counts() or moved.is_unfinished(store) for store in world.stores)


def test_jobs_that_a_full_store_does_not_take_are_put_back(world, monkeypatch):
    old, new = world.stores
    numbers = two_steps(world)

    def refuse(_):
        raise BackendFull("It is full.")

    with monkeypatch.context() as full, pytest.raises(QueueError, match="It is full"):
        full.setattr(new, "settle", refuse)
        move_all(old, new)
    work(world, old)
    assert (world.ended, old.counts(), new.counts()) == (set(numbers), {}, {})


def test_jobs_in_transit_show_as_failed_and_outlast_a_bulk_retry(world):
    old, new = world.stores
    world.step.dispatch(number := world.leaf(set())[1])

    def die():
        raise Crash

    new.interrupt = die
    with pytest.raises(Crash):
        move_all(old, new)
    new.interrupt, old.now = lambda: None, old.now + 61
    changing.retry_all(old, SIDE)
    (packed,) = old.browse(SIDE, "failed", 0, 9)
    assert "A move was interrupted" in packed.attempts.error
    assert move_all(old, new) == 1
    work(world, new)
    assert (world.ended, old.counts()) == ({number}, {})


def test_a_batch_with_too_many_signals_moves_after_its_next_run(world):
    old, new = world.stores
    handle = batch([world.step.options(delay=100).bind(world.leaf(set())[1])]).dispatch()
    for part in "ab":
        signals = [Signal(SIDE, handle.id, f"{part}{n}", weight=0) for n in range(600)]
        assert not old.settle(Settlement(SIDE, signals=signals))
    move_all(old, new)
    assert list(old.counts()) == [SIDE]
    work(world, old)
    move_all(old, new)
    world.drain(new)
    assert (old.counts(), find_batch(handle.id, connection="new").status()) == ({}, "succeeded")
