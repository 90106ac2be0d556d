"""A worker's part: it delivers changes to the entries, and runs those that have woken."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import msgspec

from queuekit.contracts import (
    BATCH_BYTES,
    BATCH_JOBS,
    Attempts,
    Backend,
    Envelope,
    Outcome,
    Reservation,
    Reserved,
    Settlement,
    Signal,
    Unchanged,
    Wait,
)
from queuekit.contracts.batching import by_queue, chunks, sized
from queuekit.contracts.queues import SCHEDULES
from queuekit.errors import WriteRefused
from queuekit.ids import new_id
from queuekit.lifecycle import previous, refusals, side_jobs
from queuekit.lifecycle.follow_ups import SAME_STORE, FollowUp
from queuekit.lifecycle.settler import Settler
from queuekit.workflows.schedules import changes
from queuekit.workflows.schedules.changes import CHANGE, CHANGES, Arrived, read_arrived
from queuekit.workflows.schedules.entry import Entry, Fleet, entry_id, read_entry

log = logging.getLogger("queuekit")

ENTRY = "@schedule"
"""The name of an entry's job."""
_MOST_SIGNALS = BATCH_JOBS // 2
"""One run applies at most this many changes. Any others wake the entry again at once."""
_AFTER_ERROR = 60.0


def run(settler: Settler, got: Reservation, fleet: Callable[[], Fleet]) -> set[str]:
    """Run what was reserved from either of the schedules' queues, and settle it.

    Returns the queues in which that may have made a job ready. After an error, the call can be
    repeated.
    """
    if got.jobs[0].queue == SCHEDULES:
        return _run_entries(settler.store, got.jobs, got.now, cache(fleet))
    arrivals = [(job, got.now - waited) for job, waited in zip(got.jobs, got.waited, strict=True)]
    _deliver(settler.store, [each for each in arrivals if each[0].name == CHANGE])
    if follow_ups := [job for job in got.jobs if job.name != CHANGE]:
        side_jobs.run(settler, follow_ups)
    return {SCHEDULES}


def run_all(settler: Settler, lease: float, fleet: Callable[[], Fleet]) -> None:
    """Do all that is ready in the schedules' queues, without a worker."""
    for queue in (CHANGES, SCHEDULES, CHANGES):
        while (got := settler.store.reserve(queue, BATCH_JOBS, new_id(), lease)).jobs:
            run(settler, got, fleet)
            if got.wait != 0:
                break


def _deliver(store: Backend, arrivals: Sequence[tuple[Reserved, float]]) -> None:
    """Turn changes into signals. The same write stores a blank entry where there is none."""
    readable: dict[str, tuple[Reserved, Envelope, Signal]] = {}
    for job, at in arrivals:
        try:
            arrived = Arrived.of(job.payload, job.key, at)
        except msgspec.DecodeError as error:
            log.error("The change %s to a schedule cannot be read: %s", job.id, error)
            attempts = Attempts(error=f"Corrupt change to a schedule: {error}")
            side_jobs.settle(store, [], [Outcome(job, "fail", attempts)])
        else:
            blank = _as_job(Entry(arrived.change.id), Wait())
            signal = Signal(SCHEDULES, blank.id, job.id, msgspec.msgpack.encode(arrived))
            readable[job.id] = job, blank, signal
    while readable:
        done, blanks, signals = zip(*readable.values(), strict=True)
        distinct = list({blank.id: blank for blank in blanks}.values())
        conflicts = store.settle(Settlement(CHANGES, done, jobs=distinct, signals=signals))
        lost = conflicts.stale | conflicts.cancelled
        readable = {id: each for id, each in readable.items() if conflicts and id not in lost}


class _Run(NamedTuple):
    """An entry that has been brought up to date, and that has yet to be written."""

    job: Reserved
    entry: Entry
    signals: list[Signal]
    tick: Envelope | None
    skips_overlap: bool

    @property
    def size(self) -> int:
        """The bytes that this run counts for when runs are split into writes.

        Each signal counts as so large that the signals of one write stay within `BATCH_JOBS`.
        """
        size = len(self.job.payload) + sum(len(each.value) for each in self.signals)
        return size + len(self.signals) * (BATCH_BYTES // _MOST_SIGNALS + 1)


def _run_entries(
    store: Backend, jobs: Sequence[Reserved], now: float, fleet: Callable[[], Fleet]
) -> set[str]:
    signals = defaultdict(list)
    for signal in previous.stored_signals(store, SCHEDULES, [job.id for job in jobs]):
        signals[signal.id].append(signal)
    runs = []
    for job in jobs:
        own = sorted(signals[job.id], key=lambda each: each.name)[:_MOST_SIGNALS]
        if each := _brought_up_to_date(job, own, now, fleet):
            runs.append(each)
        else:
            consumed = [(job.id, signal.name) for signal in own]
            outcome = Outcome(job, "wait", wait=Wait())
            store.settle(Settlement(SCHEDULES, outcomes=[outcome], consumed=consumed))
    runs, woken = _without_overlaps(store, runs), set()
    for some in sized(runs, [each.size for each in runs]):
        try:
            woken |= _write(store, some, now, store.reaches)
        except WriteRefused:  # A follow-up sets aside a job that the store refuses.
            refusals.isolate(lambda few: _write(store, few, now, lambda *_: False), some)
    _delete(store, [each.entry for each in runs if each.entry.is_spent(now)])
    return woken


def _brought_up_to_date(
    job: Reserved, signals: list[Signal], now: float, fleet: Callable[[], Fleet]
) -> _Run | None:
    """Apply the changes that have reached an entry, and work out whether a tick is due.

    Returns None for a corrupt entry, which then waits for a change that defines it anew.
    """
    arrived = []
    for signal in signals:
        try:
            arrived.append(read_arrived(signal.value))
        except msgspec.DecodeError as error:
            log.error("The change %s to a schedule cannot be read: %s", signal.name, error)
    try:
        entry = read_entry(job.payload)
    except msgspec.DecodeError as error:
        log.error("The schedule that is stored as %s cannot be read: %s", job.id, error)
        if not arrived:
            return None
        entry = Entry(arrived[0].change.id)
    changes.apply(entry, arrived)
    workers = fleet() if entry.declared else Fleet((), {})
    try:
        tick, definition = entry.advance(workers, now), entry.in_force(workers)
    except changes.UNWORKABLE as error:
        entry.error = f"Its ticks cannot be worked out: {error}"
        log.error("The schedule %s cannot be kept. %s", entry.id, entry.error)
        return _Run(job, entry, signals, None, False)
    entry.error = ""
    if tick is None or definition is None:
        return _Run(job, entry, signals, None, False)
    return _Run(job, entry, signals, definition.job_for(tick), definition.skips_overlap)


def _without_overlaps(store: Backend, runs: list[_Run]) -> list[_Run]:
    """Drop the tick of each schedule that skips overlaps, if its last job is unfinished.

    The follow-ups are looked for first, because a job passes from there to its queue.
    """
    watched = [each.entry.last_job for each in runs if each.skips_overlap and each.entry.last_job]
    unfinished = {
        job.id
        for ids in ({id for last in watched for id in last[:-1]}, {last[-1] for last in watched})
        for some in chunks(list(ids))
        for job in store.find(some, small=True)
        if job.state != "failed"
    }
    return [
        each._replace(tick=None)
        if each.skips_overlap and unfinished.intersection(each.entry.last_job)
        else each
        for each in runs
    ]


def _write(
    store: Backend, runs: Sequence[_Run], now: float, reaches: Callable[[str, str], bool]
) -> set[str]:
    while runs:
        jobs, carriers = [], {}
        for queue, ticks in by_queue(each.tick for each in runs if each.tick).items():
            if reaches(SCHEDULES, queue):
                jobs += ticks
            else:
                jobs.append(FollowUp(jobs=ticks, connection=SAME_STORE).as_job(SCHEDULES))
                carriers[queue] = (jobs[-1].id,)
        for each in runs:
            if each.tick:
                each.entry.last_job = (*carriers.get(each.tick.queue, ()), each.tick.id)
        consumed = [(each.job.id, signal.name) for each in runs for signal in each.signals]
        outcomes = [Outcome(r.job, "replace", successor=_waiting(r.entry, now)) for r in runs]
        settlement = Settlement(SCHEDULES, consumed=consumed, outcomes=outcomes, jobs=jobs)
        if not (conflicts := store.settle(settlement)):
            return {job.queue for job in jobs}
        runs = [r for r in runs if r.job.id not in conflicts.stale | conflicts.cancelled]
    return set()


def _waiting(entry: Entry, now: float) -> Envelope:
    end = now + _AFTER_ERROR if entry.error else entry.wakes_at(now)
    # Stores round to the microsecond, and the wait must not end just before the tick.
    job = _as_job(entry, Wait(seconds=None if end == math.inf else max(end - now, 0) + 2e-6))
    job.at = now
    return job


def _as_job(entry: Entry, wait: Wait) -> Envelope:
    return Envelope(entry_id(entry.id), SCHEDULES, ENTRY, msgspec.msgpack.encode(entry), wait=wait)


def _delete(store: Backend, spent: Sequence[Entry]) -> None:
    """Delete entries that are no longer needed, provided that no change has reached them.

    This is a write of its own, because deleting an entry under its lease would drop such a change.
    """
    written = {entry_id(entry.id): msgspec.msgpack.encode(entry) for entry in spent}
    found = store.find(list(written), small=True) if written else []
    same = [job for job in found if job.payload == written[job.id] and job.state == "waiting"]
    if seen := [Unchanged(job.id, "waiting", job.at, False, 0) for job in same]:
        store.settle(Settlement(SCHEDULES, removed=[each.id for each in seen], unchanged=seen))
