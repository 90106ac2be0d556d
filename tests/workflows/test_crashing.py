"""Random workflows, whose workers die between any two writes, or stop and interleave."""

from contextlib import suppress
from contextvars import Context
from itertools import count
from random import Random

import pytest

from queuekit import PREVIOUS, Fail, QueueError, batch, chain, current_batch, job
from queuekit.admin import batches, changing, moving
from queuekit.contracts.queues import main_queue
from queuekit.contracts.retry import Rules
from queuekit.execution import finish
from queuekit.execution.in_process import InProcess
from queuekit.lifecycle import cancelling
from queuekit.lifecycle.settler import Settler
from queuekit.settings import backends
from queuekit.settings.connections import configuration
from queuekit.testing import MemoryBackend

QUEUES = ("default", "default", "other")


class Crash(BaseException):
    pass


class Store(MemoryBackend):
    """Calls `interrupt` before each write. As on Redis, no write spans two main queues."""

    def __init__(self):
        self.now, self.interrupt, self.ended = 2e9, lambda: None, []
        super().__init__(lambda: self.now)

    def __getattribute__(self, name):
        if name in ("push", "settle", "signal", "cancel", "remove"):
            self.interrupt()
        return super().__getattribute__(name)

    def reaches(self, queue, other):
        return main_queue(queue) == main_queue(other)

    def reserve(self, queue, limit, token, seconds):
        return super().reserve(queue, limit, token, 9)

    def settle(self, settlement):
        if not (conflicts := super().settle(settlement)):
            self.ended += [*(each.id for each in settlement.done), *settlement.removed]
        return conflicts


class World:
    def __init__(self, seed, stores):
        self.random, self.stores = Random(seed), stores
        self.numbers, self.busy = count(), 0
        self.before = {}
        """By job, those that must have ended before it starts."""
        self.expected = {}
        """By job, the value that it must get from the step before it."""
        self.broken, self.added, self.catches = set(), {}, set()
        self.ended, self.mistakes = set(), []
        self.failing = True

        @job(history=False)
        def step(number: int, given=None):
            if not self.before[number] <= self.ended:
                self.mistakes.append(f"{number} started early")
            if given != self.expected.get(number):
                self.mistakes.append(f"{number} got {given}, not {self.expected.get(number)}")
            if number in self.added:
                current_batch().add(self.added[number])
            if self.failing and number in self.broken:
                raise Fail
            self.ended.add(number)
            return number

        self.step = step

    def leaf(self, before, given=None):
        self.before[number := next(self.numbers)] = before
        step = self.step.options(queue=self.random.choice(QUEUES))
        if given is None or self.random.random() < 0.5:
            return step.bind(number), number
        self.expected[number] = given
        return step.bind(number, PREVIOUS), number

    def grow(self, depth, before, given=None, *, member=False):
        """A part, the jobs that have succeeded once it has, and its value if that is known."""
        random = self.random
        kind = random.choice(["job", "chain", "batch"][: 3 if depth else 1])
        if kind == "job":
            part, number = self.leaf(before, given)
            if member and depth and random.random() < 0.5:
                more = [self.grow(depth - 1, before, member=True) for _ in range(2)]
                self.added[number] = [each[0] for each in more]
                return part, {number}.union(*(each[1] for each in more)), None
            if random.random() < 0.1:
                self.broken.add(number)
            return part, {number}, number
        parts, inside, values = [], set(), []
        for _ in range(random.randint(kind == "chain", 3)):
            earlier = before | inside if kind == "chain" else before
            given = values[-1] if values and kind == "chain" else given
            part, jobs, value = self.grow(depth - 1, earlier, given, member=kind == "batch")
            parts, inside, values = [*parts, part], inside | jobs, [*values, value]
        if kind == "chain":
            return chain(*parts), inside, values[-1]
        value = None if None in values else values
        then = self.grow(depth - 1, before | inside, value)[0]
        (catch, catching), (finally_, _) = self.leaf(before), self.leaf(before)
        self.catches.add(catching)
        return batch(parts, then=then, catch=catch, finally_=finally_), inside, value

    def work(self, store):
        """What a worker does with one job. False if none is ready."""
        queues = [queue for queue, wait in store.survey().waits.items() if not wait]
        if queues:
            rules = Rules(max_attempts=None, base_delay=0)
            host = InProcess(self.stores[store], rules, Settler(store))
            Context().run(finish, host.work(self.random.choice(queues), blocking=True))
        return bool(queues)

    def interrupt(self, store):
        chance = self.random.random()
        if chance < 0.1:
            raise Crash
        if chance < 0.25 and self.busy < 3:
            store.now += 10 * (chance < 0.15)  # The stopped worker's lease runs out.
            self.attempt(self.work, store)

    def attempt(self, action, store, *arguments):
        self.busy += 1
        store.interrupt = lambda: self.interrupt(store)
        try:
            return action(store, *arguments)
        except Crash:
            return True
        finally:
            self.busy -= 1
            if not self.busy:
                store.interrupt = lambda: None

    def drain(self, store):
        while waits := store.survey().waits:
            if not self.attempt(self.work, store):
                store.now += min(waits.values()) + 0.001


@pytest.fixture
def stores(monkeypatch):
    monkeypatch.setattr(backends, "installed", lambda: {"memory": f"{__name__}:Store"})
    for key in ("QUEUE_CONNECTION", "QUEUE_NEW_CONNECTION"):
        monkeypatch.setenv(key, "memory")
    return {configuration().connection(name).backend: name for name in (None, "new")}


def dispatch(world):
    parts = [world.grow(3, set(), member=True)[0] for _ in range(3)]
    return batch(parts).dispatch()


def assert_nothing_lasts(store):
    assert store.counts() == {}
    store.now += 8 * 86400
    assert store.scan_results().items == []


@pytest.mark.parametrize("seed", range(60))
def test_each_job_runs_in_its_turn_with_its_value_and_is_stored_once(stores, seed):
    world, (store, _) = World(seed, stores), stores
    handle = dispatch(world)
    world.drain(store)
    assert handle.progress().pending == 0
    world.failing = False
    changing.retry_all(store)
    world.drain(store)
    assert (handle.status(), world.mistakes) == ("succeeded", [])
    assert world.ended >= world.before.keys() - world.catches
    assert world.broken or not world.ended & world.catches
    assert len(store.ended) == len(set(store.ended))
    assert_nothing_lasts(store)


@pytest.mark.parametrize("seed", range(40))
def test_every_batch_ends_when_jobs_are_cancelled_and_forgotten(stores, seed):
    world, (store, _) = World(seed, stores), stores
    handle, random = dispatch(world), world.random
    while store.counts():
        for _ in range(random.randrange(12)):
            world.attempt(world.work, store)
        queue = random.choice(list(store.counts()) or QUEUES)
        jobs = store.browse(queue, random.choice(["ready", "waiting", "running", "failed"]), 0, 2)
        jobs = [each for each in jobs if each.name != "@follow-up"]
        for end in (cancelling.cancel, cancelling.forget):
            world.attempt(lambda _: end(Settler(store), jobs), store)  # noqa: B023
        store.now += 10
        assert store.now < 2e9 + 1e5, store.counts()
    assert handle.progress().pending == 0
    assert all(each.state != "running" for each in batches.listing(store).batches)
    assert world.mistakes == []


@pytest.mark.parametrize("seed", range(40))
def test_once_a_batch_is_cancelled_only_callbacks_start(stores, seed):
    world, (store, _) = World(seed, stores), stores
    world.failing = False
    members = [world.grow(3, set(), member=True) for _ in range(3)]
    then, number = world.leaf(set())
    handle = batch([each[0] for each in members], then=then).dispatch()
    for _ in range(world.random.randrange(20)):
        world.attempt(world.work, store)
    was_cancelled, before = handle.cancel(), set(world.ended)
    world.drain(store)
    assert handle.status() == ("cancelled" if was_cancelled else "succeeded")
    if was_cancelled:
        assert not (world.ended - before) & {number}.union(*(each[1] for each in members))
    assert_nothing_lasts(store)


@pytest.mark.parametrize("seed", range(30))
def test_a_workflow_whose_producer_dies_runs_whole_or_leaves_nothing(stores, seed):
    world, (store, _) = World(seed, stores), stores
    world.failing, writes = False, iter(range(seed % 6))

    def die():
        if next(writes, None) is None:
            raise Crash

    store.interrupt = die
    with suppress(Crash, QueueError):
        dispatch(world)
    store.interrupt = lambda: None
    world.drain(store)
    assert not world.ended or world.ended >= world.before.keys() - world.catches
    assert store.counts() == {}


@pytest.mark.parametrize("seed", range(40))
def test_a_workflow_under_way_finishes_in_the_store_that_it_moves_to(stores, seed, monkeypatch):
    world, (old, new) = World(seed, stores), stores
    world.failing = False
    handle = dispatch(world)
    for _ in range(world.random.randrange(25)):
        world.attempt(world.work, old)
    old.now = new.now = old.now + 10
    if seed % 2:
        moving.move(old, new, "default", lambda *_: None)
    moving.move(old, new, None, lambda *_: None)
    assert not old.counts()
    settings = configuration()
    monkeypatch.setitem(settings._connections, None, settings.connection("new"))
    world.drain(new)
    assert (batches.find(new, handle.id).state, world.mistakes) == ("succeeded", [])
    assert world.ended >= world.before.keys() - world.catches
    assert_nothing_lasts(new)
