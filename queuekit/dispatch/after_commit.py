"""Does what follows the end of a transaction, in order, and tries again while a store is down.

A committed job is stored before any of this begins, so nothing here is its only copy.
"""

import logging
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakSet

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Envelope
from queuekit.contracts.batching import batches
from queuekit.dispatch import sender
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

    def run(self, store: Connection, jobs: list[Envelope]) -> None:
        """If it raises, it is run again with the jobs that it has left on the list."""

    def give_up(self, jobs: Sequence[Envelope], why: str) -> None:
        """The process is ending, and the step has still not succeeded."""


@dataclass(slots=True)
class _Work:
    step: Step
    jobs: list[Envelope]
    deadline: float
    """When it is left to the workers."""


_lock = threading.RLock()
_queued: dict[Connection, deque[_Work]] = {}
"""A store is here exactly while its sender has a task to do this work."""
_down: WeakSet[Connection] = WeakSet()


def submit(
    store: Connection, step: Step, jobs: Sequence[Envelope], deadline: float = math.inf
) -> None:
    """Run it now, unless that would block an event loop, overtake other work, or time out."""
    work = deque(
        _Work(step, list(some), deadline)
        for unit, is_workflow in starting.units(jobs)
        for some in ([unit] if is_workflow else batches(unit))
    )
    if step.blocks or store in _queued or store in _down or _on_event_loop():
        _queue(store, work, 0)
    elif _run(store, work):
        _queue(store, work, _FIRST_PAUSE)


def when_possible(store: Connection, task: Callable[[], None]) -> None:
    """Call it on the store's sender thread."""
    sender.later(store, 0, lambda last: task())


def _on_event_loop() -> bool:
    events = sys.modules.get("asyncio.events")
    return bool(events and events._get_running_loop())


def _queue(store: Connection, work: deque[_Work], pause: float) -> None:
    with _lock:
        if store in _queued:
            _queued[store] += work
            return
        _queued[store] = work
    sender.later(store, pause, lambda last: _run_queued(store, pause, last))


def _run_queued(store: Connection, pause: float, last: bool) -> None:
    with _lock:
        work, _queued[store] = _queued[store], deque()
    error = _run(store, work)
    with _lock:
        work += _queued.pop(store)
        if goes_on := bool(work) and not (error and last):
            _queued[store] = work
    if goes_on:
        pause = min(max(pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE) if error else 0
        sender.later(store, pause, lambda last: _run_queued(store, pause, last))
        return
    while work:
        abandoned = _take(work)
        abandoned.step.give_up(abandoned.jobs, f"{error} The process is ending.")


def _run(store: Connection, work: deque[_Work]) -> Exception | None:
    """Take off what is done or past its deadline, and return the error that stopped the rest."""
    while work:
        if work[0].deadline <= time.monotonic():
            work.popleft()
            continue
        first = _take(work)
        try:
            first.step.run(store, first.jobs)
        except Exception as error:
            work.appendleft(first)
            if store not in _down:
                log.warning("%s %s", error, first.step.meanwhile)
                _down.add(store)
            return error
        _down.discard(store)
    return None


def _take(work: deque[_Work]) -> _Work:
    """The first work, together with as much of the same step as fits into one call to a store."""
    first = work.popleft()
    size = _size(first) if work else 0
    while work and work[0].step == first.step:
        size += _size(work[0])
        if len(first.jobs) + len(work[0].jobs) > BATCH_JOBS or size >= BATCH_BYTES:
            break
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


sender.on_fork.append(_after_fork)
