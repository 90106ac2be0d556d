"""The steps that the tests are written in.

So that no test depends on speed, times lie far in the past or future, and a lease lasts either
an hour or no time at all.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar, get_args
from uuid import uuid4

from queuekit.contracts import (
    BATCH_JOBS,
    Attempts,
    Backend,
    Block,
    Conflicts,
    Envelope,
    Outcome,
    Page,
    Reservation,
    Reserved,
    Settlement,
    Signal,
    Signalled,
    State,
    StoredJob,
    Wait,
    Watcher,
)
from queuekit.contracts.batching import chunks
from queuekit.contracts.grouping import Limits, group_text

T = TypeVar("T")
U = TypeVar("U")

QUEUE = "default"
STATES: tuple[State, ...] = get_args(State)
HOUR = 3600.0
PAST = 1_000_000_000.0
FUTURE = 5_000_000_000.0
SKEW = 1.0
"""How far the store's clock may be from this machine's."""
PATIENCE = 60.0
"""How long a slow machine may take over what should happen at once."""
ATTEMPTS = Attempts(count=2, crashes=1, error="ValueError: no", notes='{"failures":1}')
AWKWARD = "naïve 日本語 🦀 'a' \"b\" `c` 100% %s %(x)s :y ? \\ \\n \\u0041 _ {z} [] /\t;-- "


def job(id: str, queue: str = QUEUE, **fields: Any) -> Envelope:
    return Envelope(id, queue, **{"name": "shop.ship", "payload": id.encode(), **fields})


def limited(name: str = "g", **limits: Any) -> str:
    return group_text(name, Limits(**limits))


def numbered(count: int) -> list[str]:
    """Ascending ids."""
    return [f"j{n:05}" for n in range(count)]


def ids(jobs: Iterable[Envelope | Reserved | StoredJob]) -> list[str]:
    return [each.id for each in jobs]


def token(prefix: str = "t") -> str:
    return prefix + uuid4().hex


def push_all(backend: Backend, jobs: Sequence[Envelope]) -> None:
    for some in chunks(jobs):
        backend.push(some)


def take(
    backend: Backend, limit: int = BATCH_JOBS, seconds: float = HOUR, queue: str = QUEUE
) -> list[Reserved]:
    return backend.reserve(queue, limit, token(), seconds).jobs


def exhaust(
    backend: Backend, limit: int = BATCH_JOBS, queue: str = QUEUE, prefix: str = "t"
) -> Reservation:
    """Reserve until the store says to wait. It may say "try again" in vain, but not for long."""
    held: list[Reserved] = []
    in_vain = 0
    while True:
        found = backend.reserve(queue, limit, token(prefix)[:40], HOUR)
        assert len(found.jobs) <= limit
        held += found.jobs
        if found.wait is None or (found.wait > 0 and not found.jobs):
            return Reservation(held, found.wait)
        in_vain = 0 if found.jobs else in_vain + 1
        assert in_vain <= 3, "A worker would spin."


def take_all(backend: Backend) -> list[Reserved]:
    return exhaust(backend).jobs


def try_settle(
    backend: Backend, done: Sequence[Reserved] = (), outcomes: Sequence[Outcome] = (), **fields: Any
) -> Conflicts:
    """Send a settlement. Its queue is that of its leases, unless `fields` names one."""
    leases = [*done, *(outcome.job for outcome in outcomes)]
    fields.setdefault("queue", leases[0].queue if leases else QUEUE)
    return backend.settle(Settlement(done=done, outcomes=outcomes, **fields))


def settle(
    backend: Backend, done: Sequence[Reserved] = (), outcomes: Sequence[Outcome] = (), **fields: Any
) -> None:
    """The same, for a settlement that must have no conflict."""
    assert try_settle(backend, done, outcomes, **fields) == Conflicts()


def hold(backend: Backend, id: str, seconds: float = HOUR, **fields: Any) -> Reserved:
    """Push a job and lease it, in a queue that has nothing else ready."""
    pushed = job(id, **fields)
    backend.push([pushed])
    (held,) = take(backend, 1, seconds, pushed.queue)
    assert held.id == id
    return held


def stored(backend: Backend, id: str) -> StoredJob:
    found = backend.find([id])
    assert ids(found) == [id]
    return found[0]


def listed(backend: Backend, state: State, queue: str = QUEUE) -> list[str]:
    return ids(backend.browse(queue, state, 0, BATCH_JOBS))


def counted(backend: Backend) -> dict[str, tuple[int, ...]]:
    """Each queue's numbers of ready, delayed, running and failed jobs, then waiting ones if any."""
    return {
        queue: (c.ready, c.delayed, c.running, c.failed, *([c.waiting] if c.waiting else []))
        for queue, c in backend.counts().items()
    }


def one_of_each(backend: Backend) -> dict[str, Reserved]:
    """Store a job in each condition, with that as its id, and return the two leases."""
    leases = {"running": hold(backend, "running"), "expired": hold(backend, "expired", 0)}
    backend.push(
        [
            job("ready"),
            job("due", at=PAST),
            job("delayed", at=FUTURE),
            job("failed", at=PAST, failed=True, attempts=ATTEMPTS),
            job("waiting", wait=Wait()),
        ]
    )
    return leases


EACH: dict[str, State] = {
    "running": "running",
    "expired": "ready",
    "ready": "ready",
    "due": "ready",
    "delayed": "delayed",
    "failed": "failed",
    "waiting": "waiting",
}
"""The states of the jobs of `one_of_each`."""


def snapshot(backend: Backend, wanted: Iterable[str] = EACH) -> list[StoredJob]:
    return sorted(backend.find(list(wanted)), key=lambda found: (found.queue, found.id))


@contextmanager
def stamping(backend: Backend, id: str, ahead: float = 0) -> Iterator[None]:
    """Check that the block sets a job's time to so many seconds from now."""
    start = time.time()
    yield
    assert start - SKEW <= stored(backend, id).at - ahead <= time.time() + SKEW


def about(seconds: float | None, expected: float) -> bool:
    """Whether a span that is measured from now has the expected length."""
    return seconds is not None and abs(seconds - expected) <= PATIENCE


def eventually(probe: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, f"Still not so after {PATIENCE:g} seconds."
        time.sleep(0.01)
    return result


def together(calls: Sequence[Callable[[], T]]) -> list[T]:
    """Start the calls at the same moment, each in a thread. An error in any is raised here."""
    barrier = threading.Barrier(len(calls))

    def run(call: Callable[[], T]) -> T:
        barrier.wait(PATIENCE)
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def race(first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """`together` for two calls whose answers differ in type."""
    calls: list[Callable[[], Any]] = [first, second]
    one, other = together(calls)
    return one, other


def hears(watcher: Watcher, queue: str) -> bool:
    deadline = time.monotonic() + PATIENCE
    while (left := deadline - time.monotonic()) > 0:
        changed = watcher.wait(min(left, 5))
        if changed is None or queue in changed:
            return True
    return False


@contextmanager
def reported(backend: Backend, queue: str = QUEUE) -> Iterator[None]:
    with closing(backend.watch()) as watcher:
        yield
        assert hears(watcher, queue)


def send(backend: Backend, id: str, name: str = "", queue: str = QUEUE, **fields: Any) -> None:
    """Signal a job that must be stored, and must not turn out a duplicate."""
    assert backend.signal([Signal(queue, id, name, **fields)]) == Signalled(set(), {})


def pages(scan: Callable[[str], Page[T]]) -> list[list[T]]:
    """Follow a scan to its end."""
    found, cursor = [], ""
    while True:
        page = scan(cursor)
        found.append(page.items)
        if page.cursor is None:
            return found
        assert page.cursor and page.cursor.isascii() and page.cursor.isprintable()
        assert len(found) < 5000, "The scan does not end."
        cursor = page.cursor


def scanned(scan: Callable[[str], Page[T]]) -> list[T]:
    return [item for page in pages(scan) for item in page]


def signals_of(backend: Backend, *wanted: str, queue: str = QUEUE) -> list[Signal]:
    """The stored signals of some jobs, by id and name."""
    found = scanned(partial(backend.read_signals, queue, wanted))
    return sorted(set(found), key=lambda each: (each.id, each.name))


def states(backend: Backend, wanted: Iterable[str]) -> dict[str, State]:
    return {each.id: each.state for each in backend.find(list(wanted))}


def results_of(backend: Backend, *wanted: str, queue: str | None = None) -> dict[str, bytes]:
    return {each.id: each.value for each in backend.read_results(wanted, queue)}


def block_key(number: int) -> str:
    return f"{number:032x}"


def block(number: int, first_id: str = "a", last_id: str = "z", size: int = 4) -> Block:
    """A block of history with so many bytes of data. A greater number makes a newer one."""
    data = (b"%d," % number * size)[:size]
    return Block(block_key(number), first_id, last_id, b"summary %d" % number, data)


def block_numbers(backend: Backend, limit: int = BATCH_JOBS, **only: Any) -> list[int]:
    return [int(entry.key, 16) for entry in backend.list_history(limit, **only)]
