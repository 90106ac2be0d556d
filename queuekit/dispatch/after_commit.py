"""Does what follows the end of a transaction, in order, and tries again while a store is down.

A job that belongs to the transaction is stored before any of this begins. The exception is
`commit_steps.Push`, whose jobs exist only in this process until it has run.
"""

import logging
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Envelope
from queuekit.contracts.batching import batches
from queuekit.dispatch import ordering, sender
from queuekit.lifecycle import starting
from queuekit.settings.connections import Connection

log = logging.getLogger("queuekit")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0


class Step(Protocol):
    """Something to do with some jobs. Equal steps of several transactions are run as one."""

    @property
    def blocks(self) -> bool:
        """Whether it may take so long that the caller must not wait for it."""

    @property
    def meanwhile(self) -> str:
        """A sentence about the jobs, for the warning that their store is down."""

    @property
    def outbox(self) -> Connection | None:
        """Where the jobs have rows, if a relay can do this step in its place."""

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        """If it raises, it is run again with the jobs that it has left on the list."""

    def give_up(self, jobs: Sequence[Envelope], why: str) -> None:
        """The process is ending, and the step has still not succeeded."""


@dataclass(slots=True)
class _Work:
    step: Step
    jobs: list[Envelope]
    deadline: float
    """The time, on the monotonic clock, after which the work is dropped and left to a relay."""
    is_ordered: bool
    """Whether its order matters. See `ordering`."""


_lock = threading.RLock()
_queued: dict[Connection, deque[_Work]] = {}
"""By store, the work that is waiting. A store is listed only while its sender has a task for it."""
_down: WeakSet[Connection] = WeakSet()
_turns: WeakKeyDictionary[Connection, threading.Lock] = WeakKeyDictionary()
"""Held by the thread that has taken a store's queued work."""
_this_thread = threading.local()


def submit(
    store: Connection, step: Step, jobs: Sequence[Envelope], deadline: float = math.inf
) -> None:
    """Run it now, unless that would block an event loop, overtake other work, or time out."""
    work = deque(
        _Work(step, list(some), deadline, ordering.matters(some))
        for unit, is_workflow in starting.units(jobs)
        for some in ([unit] if is_workflow else batches(unit))
    )
    must_relay = ordering.in_outboxes and ordering.is_behind(store) and ordering.matters(jobs)
    if step.blocks or must_relay or store in _queued or store in _down or _on_event_loop():
        _queue(store, work, 0)
    elif _run(store, work):
        _queue(store, work, _FIRST_PAUSE)


def catch_up(store: Connection) -> None:
    """Do the store's queued work now, on this thread, or raise what stops it."""
    with _queued_work(store) as work:
        if error := _run(store, work):
            raise error


def leave_to_relays(store: Connection) -> None:
    """Give up the queued pushes from an outbox whose order matters, without asking the store."""
    if is_running_here():
        return
    with _queued_work(store) as work:
        for each in work:
            if each.is_ordered and each.step.outbox:
                ordering.end_hold(store, each.step.outbox, each.jobs)
                each.deadline, each.is_ordered = 0, False


def is_running_here() -> bool:
    return bool(vars(_this_thread).get("is_running"))


def when_possible(store: Connection, task: Callable[[], None]) -> None:
    """Call it on the store's sender thread."""
    sender.later(store, 0, lambda last: task())


def _on_event_loop() -> bool:
    events = sys.modules.get("asyncio.events")
    return bool(events and events._get_running_loop())


def _queue(store: Connection, work: deque[_Work], pause: float) -> None:
    with _lock:
        if any(each.is_ordered for each in work):
            ordering.queued.add(store)
        if store in _queued:
            _queued[store] += work
            return
        _queued[store] = work
    sender.later(store, pause, lambda last: _run_queued(store, pause, last))


@contextmanager
def _queued_work(store: Connection) -> Iterator[deque[_Work]]:
    """Take the store's queued work. What the caller leaves of it goes back to the front."""
    with _lock:
        turn = _turns.setdefault(store, threading.Lock())
    with turn:
        with _lock:
            work = _queued.get(store, deque())
            if store in _queued:
                _queued[store] = deque()
        try:
            yield work
        finally:
            with _lock:
                if work:
                    _queued[store].extendleft(reversed(work))
                if not any(each.is_ordered for each in _queued.get(store, ())):
                    ordering.queued.discard(store)


def _run_queued(store: Connection, pause: float, last: bool) -> None:
    with _queued_work(store) as work:
        error = _run(store, work)
    with _turns[store], _lock:
        work = _queued[store]
        if not (goes_on := bool(work) and not (error and last)):
            del _queued[store]
            ordering.queued.discard(store)
    if goes_on:
        pause = min(max(pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE) if error else 0
        sender.later(store, pause, lambda last: _run_queued(store, pause, last))
        return
    while work:
        abandoned = _take(work)
        abandoned.step.give_up(abandoned.jobs, f"{error} The process is ending.")


def _run(store: Connection, work: deque[_Work]) -> Exception | None:
    """Run the work in order, removing what is done or overdue. Return the error that stops it."""
    was_running, _this_thread.is_running = is_running_here(), True
    try:
        while work:
            _run_first(store, work)
    except Exception as error:
        if store not in _down:
            log.warning("%s %s", error, work[0].step.meanwhile)
            _down.add(store)
        return error
    finally:
        _this_thread.is_running = was_running
    return None


def _run_first(store: Connection, work: deque[_Work]) -> None:
    """Run and remove the first piece of work. If this raises, that piece stays at the front."""
    if work[0].is_ordered and ordering.in_outboxes and work[0].deadline > time.monotonic():
        ordering.relay_earlier(store.primary)
    if (first := work[0]).deadline <= time.monotonic():
        if first.is_ordered and first.step.outbox:
            ordering.end_hold(store, first.step.outbox, first.jobs)
    else:
        work.appendleft(first := _take(work))
        first.step.run(store, first.jobs)
        _down.discard(store)
    work.popleft()


def _take(work: deque[_Work]) -> _Work:
    """The first work, together with as much of the same step as fits into one call to a store."""
    first = work.popleft()
    size = _size(first) if work else 0
    while work and work[0].step == first.step:
        size += _size(work[0])
        if len(first.jobs) + len(work[0].jobs) > BATCH_JOBS or size >= BATCH_BYTES:
            break
        if work[0].deadline == 0 or (work[0].is_ordered and not first.is_ordered):
            break  # It was left to the relays, or may have to wait for one.
        following = work.popleft()
        first.jobs += following.jobs
        first.deadline = min(first.deadline, following.deadline)
    return first


def _size(work: _Work) -> int:
    return sum(len(job.payload) + len(job.headers) for job in work.jobs)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _queued.clear()
    _turns.clear()


sender.on_fork.append(_after_fork)
