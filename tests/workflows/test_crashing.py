"""Random workflows, whose workers die between any two calls to the store or stop and interleave."""

from contextvars import Context
from itertools import count
from random import Random

import pytest

from queuekit import batch, chain, current_batch, job
from queuekit.admin import batches, changing, moving
from queuekit.contracts import Outcome
from queuekit.contracts.retry import Rules
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import WORKFLOW_QUEUE, read_opening
from queuekit.execution import execute
from queuekit.execution.in_process import InProcess
from queuekit.jobs.handler import handlers
from queuekit.lifecycle import cancelling, once, tallies
from queuekit.lifecycle.concluding import Ending, conclude
from queuekit.lifecycle.results import Result
from queuekit.settings import backends
from queuekit.settings.connections import configuration
from queuekit.testing import MemoryBackend
from tests.workflows.conftest import lasting_records


class Crash(BaseException):
    pass


class Store(MemoryBackend):
    """Calls `interrupt` before each write."""

    def __init__(self):
        self.now, self.interrupt = 2e9, lambda: None
        super().__init__(lambda: self.now)

    def __getattribute__(self, name):
        if name in ("push", "settle", "remove", "write_records"):
            self.interrupt()
        return super().__getattribute__(name)


class World:
    def __init__(self, seed, stores):
        self.random, self.stores = Random(seed), stores
        self.numbers, self.busy = count(), 0
        self.before = {}
        """By job, those that must have ended before it starts."""
        self.broken, self.added, self.catches = set(), {}, set()
        self.acknowledged, self.ended = set(), set()
        self.failing = True

        @job
        def step(number: int):
            assert self.before[number] <= self.ended, "it started early"
            assert number not in self.acknowledged, "it ran again"
            if number in self.added:
                current_batch().add(self.added[number])

        self.step = step

    def leaf(self, before):
        self.before[number := next(self.numbers)] = before
        return self.step.bind(number), {number}

    def grow(self, depth, before, *, member=False):
        """A part, and the jobs that have succeeded once it has."""
        random = self.random
        kind = random.choice(["job", "chain", "batch"][: 3 if depth else 1])
        if kind == "job":
            part, (number,) = self.leaf(before)
            if member and depth and random.random() < 0.5:
                more = [self.grow(depth - 1, before, member=True) for _ in range(2)]
                self.added[number] = [each for each, _ in more]
                return part, {number}.union(*(jobs for _, jobs in more))
            if random.random() < 0.1:
                self.broken.add(number)
            return part, {number}
        parts, inside = [], set()
        for _ in range(random.randint(kind == "chain", 3)):
            earlier = before | inside if kind == "chain" else before
            part, jobs = self.grow(depth - 1, earlier, member=kind == "batch")
            parts, inside = [*parts, part], inside | jobs
        if kind == "chain":
            return chain(*parts), inside
        then = self.grow(depth - 1, before | inside)[0]
        catch, numbers = self.leaf(before)
        self.catches |= numbers
        return batch(parts, then=then, catch=catch, finally_=self.leaf(before)[0]), inside

    def work(self, store):
        """What a worker does with one job. False if none is ready."""
        queues = [queue for queue, wait in store.survey().waits.items() if not wait]
        if not queues:
            return False
        (reserved,) = store.reserve(self.random.choice(queues), 1, f"t{next(self.numbers)}", 9).jobs
        if reserved.queue == WORKFLOW_QUEUE:
            conclude(store, [], [read_opening(reserved.payload)])
        elif not once.repeats(store, once.guarded([reserved])):
            return self.run(store, reserved)
        store.settle([reserved])
        return True

    def run(self, store, reserved):
        (number,) = handlers[reserved.name].arguments.named(reserved.payload).values()
        host = InProcess(self.stores[store], Rules())
        if error := Context().run(execute, reserved, host).exception:
            raise error
        failed = self.failing and number in self.broken
        self.ended |= set() if failed else {number}
        result = Result(reserved.name, reserved.queue, "failed" if failed else "succeeded")
        conclude(store, [Ending(reserved.id, read_headers(reserved.headers), result)])
        if failed:
            store.settle([], [Outcome(reserved, "fail")])
        else:
            store.settle([reserved])
            self.acknowledged.add(number)
        return True

    def interrupt(self, store):
        chance = self.random.random()
        if chance < 0.1:
            raise Crash
        if chance < 0.25 and self.busy < 3:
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
        while store.survey().waits:
            if not self.attempt(self.work, store):
                store.now += 10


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
    assert (store.counts(), lasting_records(store)) == ({}, [])
    store.now += tallies.CLOSED_FOR + 1
    store.write_records([])
    assert not store._records


@pytest.mark.parametrize("seed", range(60))
def test_each_job_runs_in_its_turn_and_never_after_its_success(stores, seed):
    world, (store, _) = World(seed, stores), stores
    handle = dispatch(world)
    world.drain(store)
    assert handle.progress().pending == 0
    world.failing = False
    changing.retry_all(store)
    world.drain(store)
    assert handle.status() == "succeeded"
    assert world.ended >= world.before.keys() - world.catches
    assert world.broken or not world.ended & world.catches
    assert_nothing_lasts(store)


@pytest.mark.parametrize("seed", range(30))
def test_every_batch_ends_when_queues_are_cleared(stores, seed):
    world, (store, _) = World(seed, stores), stores
    world.failing = False
    dispatch(world)
    while store.survey().waits:
        for _ in range(world.random.randrange(12)):
            world.attempt(world.work, store)
        if jobs := store.browse("default", "ready", 0, 2):
            world.ended |= world.before.keys()  # a step may follow one that is then removed
            world.attempt(changing.withdraw, store, jobs)
        store.now += 10
        cancelling.tidy(store, store.survey().signals)
    assert all(each.state != "running" for each in batches.listing(store))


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
    assert batches.find(new, handle.id).state == "succeeded"
    assert world.ended >= world.before.keys() - world.catches
    assert_nothing_lasts(new)
