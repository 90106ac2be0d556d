"""Pushes jobs whose transaction has committed, and keeps trying when that fails."""

import logging
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakSet

from queuekit.contracts import BATCH_JOBS, Envelope
from queuekit.contracts.batching import batches
from queuekit.dispatch import outbox_rows, sender
from queuekit.dispatch.pushing import push_all
from queuekit.errors import WriteRefused
from queuekit.lifecycle import refusals
from queuekit.settings.connections import Connection
from queuekit.transactions import upkeep

log = logging.getLogger("queuekit")

MOST_JOBS = 100_000
MOST_BYTES = 64 << 20
"""Kept in memory for one store that is down."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0


@dataclass(slots=True)
class _Load:
    jobs: list[Envelope]
    outbox: Connection | None
    """Where the jobs also are, as parcels."""
    deadline: float
    """When the parcels become the workers' business."""
    reported: bool = False


_lock = threading.RLock()
_backlogs: dict[Connection, deque[_Load]] = {}
"""A connection is here exactly while its sender has an errand to push its loads."""
_down: WeakSet[Connection] = WeakSet()


def send(
    connection: Connection,
    jobs: list[Envelope],
    outbox: Connection | None = None,
    deadline: float = math.inf,
) -> None:
    """At once, unless that would block an event loop, overtake others, or likely time out."""
    loads = _loads(jobs, outbox, deadline)
    if outbox:
        upkeep.watch(outbox)
    if connection in _backlogs or connection in _down or _on_event_loop():
        _leave(connection, loads, 0)
    elif error := _push(connection, loads):
        _report(connection, loads, error)
        _leave(connection, loads, _FIRST_PAUSE)


def send_when_unlocked(connection: Connection, jobs: list[Envelope]) -> None:
    _leave(connection, _loads(jobs, None, math.inf), 0)


def describe(jobs: Sequence[Envelope], most: int = 20) -> str:
    named = ", ".join(f"{job.name} {job.id}" for job in jobs[:most])
    rest = f" and {len(jobs) - most:,} more" if len(jobs) > most else ""
    noun = "job" if len(jobs) == 1 else "jobs"
    return f"{len(jobs):,} {noun} ({named}{rest})"


def _loads(jobs: list[Envelope], outbox: Connection | None, deadline: float) -> deque[_Load]:
    return deque(_Load(list(batch), outbox, deadline) for batch in batches(jobs))


def _on_event_loop() -> bool:
    events = sys.modules.get("asyncio.events")
    return bool(events and events._get_running_loop())


def _leave(connection: Connection, loads: deque[_Load], pause: float) -> None:
    with _lock:
        if connection in _backlogs:
            _backlogs[connection] += loads
            return
        _backlogs[connection] = loads
    sender.later(connection, pause, lambda last: _work_off(connection, pause, last))


def _work_off(connection: Connection, pause: float, last: bool) -> None:
    with _lock:
        loads, _backlogs[connection] = _backlogs[connection], deque()
    error = _push(connection, loads)
    with _lock:
        loads += _backlogs.pop(connection)
        if loads and not (error and last):  # what arrives from now on waits for this errand
            _backlogs[connection] = deque()
    if error and last:
        _give_up(loads, f"{error} The process is ending.")
    elif loads:
        if error:
            _report(connection, loads, error)
            loads = _bounded(loads, error)
        with _lock:
            _backlogs[connection] = loads + _backlogs[connection]
        pause = min(max(pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE) if error else 0
        sender.later(connection, pause, lambda last: _work_off(connection, pause, last))


def _push(connection: Connection, loads: deque[_Load]) -> Exception | None:
    """Take off what is stored, or is no longer this process's to store."""
    while loads:
        group: list[_Load] = []
        jobs: list[Envelope] = []
        now = time.monotonic()
        while loads and len(jobs) + len(loads[0].jobs) <= BATCH_JOBS:
            if (load := loads.popleft()).deadline > now:
                group.append(load)
                jobs += load.jobs
        if not jobs:
            break
        total = len(jobs)
        error: Exception | None
        try:
            error = push_all(connection, jobs)
            if isinstance(error, WriteRefused):
                _push_around_refusals(connection, jobs, group)
                error = None
        except Exception as unexpected:
            error = unexpected
        stored = total - len(jobs)
        for load in group:
            done, load.jobs = load.jobs[:stored], load.jobs[stored:]
            stored -= len(done)
            if load.outbox and done:
                queue = outbox_rows.OUTBOX + connection.name
                upkeep.clear(load.outbox, queue, [job.id for job in done])
        if error:
            loads.extendleft(load for load in reversed(group) if load.jobs)
            return error
        _down.discard(connection)
    return None


def _push_around_refusals(connection: Connection, jobs: list[Envelope], loads: list[_Load]) -> None:
    """Push all that the store takes, and take every job off the list.

    A refused job is also taken out of its load, so that its row stays in the outbox if it has one.
    """

    def push(some: Sequence[Envelope]) -> None:
        if error := push_all(connection, list(some)):
            raise error

    for job, error in refusals.isolate(push, jobs):
        for load in loads:
            if job in load.jobs:
                load.jobs.remove(job)
                _give_up([_Load([job], load.outbox, load.deadline)], str(error))
    jobs.clear()


def _report(connection: Connection, loads: deque[_Load], error: Exception) -> None:
    if connection not in _down and any(load.outbox for load in loads):
        log.warning("%s Committed jobs wait in the outbox until it is back.", error)
    _down.add(connection)
    if jobs := [job for load in loads if not (load.outbox or load.reported) for job in load.jobs]:
        log.warning(
            "%s This process keeps %s in memory, and will push again.", error, describe(jobs)
        )
    for load in loads:
        load.reported = True


def _bounded(loads: deque[_Load], error: Exception) -> deque[_Load]:
    """The oldest are kept. Parcels are safe in the outbox, so they make room first."""
    count = size = 0
    excess = []
    for load in sorted(loads, key=lambda load: load.outbox is not None):
        count += len(load.jobs)
        size += sum(len(job.payload) for job in load.jobs)
        if count > MOST_JOBS or size > MOST_BYTES:
            excess.append(load)
    _give_up(excess, f"{error} No more fit in memory.")
    dropped = set(map(id, excess))
    return deque(load for load in loads if id(load) not in dropped)


def _give_up(loads: Sequence[_Load], why: str) -> None:
    if jobs := [job for load in loads if not load.outbox for job in load.jobs]:
        log.error(
            "Lost %s, whose data is committed. %s An outbox would have kept them.",
            describe(jobs, len(jobs)),
            why,
        )


def _start_afresh() -> None:
    global _lock
    _lock = threading.RLock()
    _backlogs.clear()


sender.on_fork.append(_start_afresh)
