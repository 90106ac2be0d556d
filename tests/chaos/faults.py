"""The faults, each of which does its harm, mends it, and tells whom it touched and when."""

import os
import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from random import Random
from time import monotonic

from tests.chaos.fleet import Fleet, Host
from tests.chaos.plans import QUEUES
from tests.support import wait_until

LEASE = 3.0


@dataclass(frozen=True)
class Fault:
    kind: str
    start: float
    end: float
    killed: frozenset[int] = frozenset()
    cut_off: frozenset[int] | None = frozenset()
    """The supervisors and producers that it kept from the store. None is all of them."""

    def overlap(self, pid: int, start: float, end: float) -> tuple[float, float] | None:
        """The part of that time in which it kept that process from the store."""
        if (
            (self.cut_off is None or pid in self.cut_off)
            and self.start <= end
            and start <= self.end
        ):
            return max(start, self.start), min(end, self.end)
        return None


def _duration(random: Random) -> float:
    """Mostly too short to excuse a repeat, and sometimes long enough to end a lease."""
    return LEASE * (random.uniform(1, 1.4) if random.random() < 0.35 else random.uniform(0.05, 0.3))


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_runner(fleet: Fleet, random: Random) -> Fault:
    host = random.choice(fleet.workers)
    with host.process_fault:
        # A worker whose very first runner dies takes the application for broken, and exits.
        fleet.wait_until_working(host)
        victim, start = random.choice(wait_until(host.process.runners)), monotonic()
        _signal([victim], signal.SIGKILL)
        return Fault("kill runner", start, monotonic(), frozenset([victim]))


def _kill(kind: str, host: Host, *, alone: bool) -> Fault:
    with host.process_fault:
        process, start = host.process, monotonic()
        assert process.running, f"{host.name} ended by itself:\n{process.output[-3000:]}"
        if alone:
            process.signal(signal.SIGKILL)
            process.wait()
        else:
            process.kill()
        end = monotonic()
        host.start()
        return Fault(kind, start, end, frozenset([process.pid]))


def kill_supervisor(fleet: Fleet, random: Random) -> Fault:
    return _kill("kill supervisor", random.choice(fleet.workers), alone=random.random() < 0.5)


def kill_producer(fleet: Fleet, random: Random) -> Fault:
    return _kill("kill producer", random.choice(fleet.producers), alone=True)


def freeze_worker(fleet: Fleet, random: Random) -> Fault:
    host, seconds, whole = random.choice(fleet.workers), _duration(random), random.random() < 0.7
    with host.process_fault:
        pids, start = [host.process.pid, *(host.process.runners() if whole else [])], monotonic()
        _signal(pids, signal.SIGSTOP)
        try:
            time.sleep(seconds)
            everyone = fleet.store.kind == "sqlite" and _is_locked(fleet)
        finally:
            _signal(pids, signal.SIGCONT)
        cut_off = None if everyone else frozenset(pids[:1])
        return Fault("freeze worker", start, monotonic(), cut_off=cut_off)


def _is_locked(fleet: Fleet) -> bool:
    """A process that is frozen with SQLite's write lock stops all the others too."""
    with closing(sqlite3.connect(fleet.store.server.path, timeout=0.2)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
        return False


def restart_store(fleet: Fleet, random: Random) -> Fault:
    with fleet.store_fault:
        start = monotonic()
        fleet.store.server.kill()
        time.sleep(_duration(random) / 2)
        fleet.store.server.start()
        return Fault("restart store", start, monotonic(), cut_off=None)


def restart_shard(fleet: Fleet, random: Random) -> Fault:
    """Every worker and producer uses every shard, so this holds up all of them."""
    cluster = fleet.store.server
    with fleet.store_fault:
        node, start = random.choice(cluster.nodes), monotonic()
        node.kill()
        time.sleep(_duration(random) / 2)
        node.start()
        cluster.wait_until_settled()
        return Fault("restart shard", start, monotonic(), cut_off=None)


def move_queue(fleet: Fleet, random: Random) -> Fault:
    """Moves the hash slot of one queue to another shard, as resharding does."""
    cluster = fleet.store.server
    with fleet.store_fault:
        start = monotonic()
        cluster.move_slot(cluster.slot_of(random.choice(QUEUES)))
        return Fault("move queue", start, monotonic(), cut_off=None)


def hold_write_lock(fleet: Fleet, random: Random) -> Fault:
    with fleet.store_fault, closing(sqlite3.connect(fleet.store.server.path, 60)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        start = monotonic()
        time.sleep(_duration(random))
        connection.rollback()
        return Fault("hold write lock", start, monotonic(), cut_off=None)


def _link_fault(kind: str, harm: Callable[..., None]) -> "Injector":
    def inject(fleet: Fleet, random: Random) -> Fault:
        host, seconds = random.choice(fleet.hosts), _duration(random)
        with host.link_fault:
            start, first = monotonic(), len(host.processes) - 1
            harm(host.proxy, seconds)
            host.proxy.heal()
            pids = frozenset(process.pid for process in host.processes[first:])
            return Fault(kind, start, monotonic(), cut_off=pids)

    return inject


def _cut(proxy, seconds: float) -> None:
    for _ in range(5):
        proxy.cut()
        time.sleep(seconds / 20)


def _delay(proxy, seconds: float) -> None:
    proxy.delay(seconds / 10)
    time.sleep(seconds)
    proxy.heal()
    time.sleep(seconds / 10)  # what it has taken in is still held


def _swallow(proxy, seconds: float) -> None:
    proxy.swallow()
    time.sleep(seconds)


def _drop_replies(proxy, seconds: float) -> None:
    proxy.drop_replies()
    time.sleep(seconds)


Injector = Callable[[Fleet, Random], Fault]

_PROCESS_FAULTS = [kill_runner, kill_runner, kill_supervisor, kill_producer, freeze_worker]
_SERVER_FAULTS = [
    restart_store,
    freeze_worker,
    _link_fault("cut link", _cut),
    _link_fault("delay traffic", _delay),
    _link_fault("swallow traffic", _swallow),
    _link_fault("drop replies", _drop_replies),
    _link_fault("drop replies", _drop_replies),
]
_OWN_FAULTS = {
    "sqlite": [hold_write_lock],
    "cluster": [restart_store, restart_shard, move_queue, freeze_worker],
}
"""For the stores that have no single port for a proxy to stand before."""


def plan(store: str, count: int, random: Random) -> list[Injector]:
    """Every kind comes once, in a random order, before any comes again."""
    kinds = _PROCESS_FAULTS + _OWN_FAULTS.get(store, _SERVER_FAULTS)
    rounds = range(count // len(kinds) + 1)
    return [fault for _ in rounds for fault in random.sample(kinds, len(kinds))][:count]
