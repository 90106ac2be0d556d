"""Runs the jobs of a side queue, which are queuekit's own and need no runner."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_JOBS,
    Attempts,
    Backend,
    Outcome,
    Reserved,
    Settlement,
    Signal,
)
from queuekit.contracts.workflow import split_spans
from queuekit.errors import ConfigError, QueueError, WriteRefused
from queuekit.lifecycle import batch_runs, cancelling, once, previous, refusals, starting
from queuekit.lifecycle.batch_state import BATCH
from queuekit.lifecycle.follow_ups import FOLLOW_UP, FollowUp, read_follow_up
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration

log = logging.getLogger("queuekit")

MOVE, MOVED = "move", "@moved"
"""The kind and key of the record which says that jobs have lately moved to or from this store."""

_LONGEST_PAUSE = 30.0


def run(settler: Settler, jobs: Sequence[Reserved]) -> None:
    """Run and settle jobs of one side queue. After an error, the call can be repeated."""
    signals: dict[str, list[Signal]] = defaultdict(list)
    if ids := [job.id for job in jobs if job.name == BATCH]:
        for signal in previous.stored_signals(settler.store, jobs[0].queue, ids):
            signals[signal.id].append(signal)
    done, outcomes = [], []
    for job in jobs:
        try:
            if job.name == BATCH:
                batch_runs.run(settler, job, signals[job.id])
            elif outcome := _follow_up(settler, job):
                outcomes.append(outcome)
            else:
                done.append(job)
        except WriteRefused as error:
            outcomes.append(refusals.failure(job, error))
    _settle(settler.store, done, [])
    for outcome in outcomes:
        _settle(settler.store, [], [outcome])


def _settle(store: Backend, done: list[Reserved], outcomes: list[Outcome]) -> None:
    while jobs := [*done, *(outcome.job for outcome in outcomes)]:
        if not (conflicts := store.settle(Settlement(jobs[0].queue, done, outcomes=outcomes))):
            return
        lost = conflicts.stale | conflicts.cancelled
        done = [job for job in done if job.id not in lost]
        outcomes = [outcome for outcome in outcomes if outcome.job.id not in lost]


def _follow_up(settler: Settler, job: Reserved) -> Outcome | None:
    """None once all of it is done."""
    try:
        if job.name != FOLLOW_UP:
            raise msgspec.DecodeError(f"this release knows no job named {job.name}")
        work = read_follow_up(job.payload)
    except msgspec.DecodeError as error:
        log.error("The follow-up %s in %s cannot be read: %s", job.id, job.queue, error)
        return Outcome(job, "fail", Attempts(error=f"Corrupt follow-up: {error}"))
    if work.jobs:
        return _dispatch(job, work)
    if work.signals:
        return _signal(settler.store, job, work)
    ids, left = split_spans(work.discard or work.erase, BATCH_JOBS)
    cancelling.discard(settler, ids, record=bool(work.discard))
    if not left:
        return None
    rest = FollowUp(discard=left) if work.discard else FollowUp(erase=left)
    return Outcome(job, "replace", successor=rest.as_job(job.queue, job.id))


def _signal(store: Backend, job: Reserved, work: FollowUp) -> Outcome | None:
    """A signal for a job that is gone is a repeat, unless the job may be in another store."""
    if work.starts:
        starting.remove_guard(store, job.queue, work.starts)
    absent = store.signal(work.signals).absent
    if not absent or not store.read_records(MOVE, [MOVED]):
        return None
    left = FollowUp(signals=[each for each in work.signals if each.id in absent])
    successor = left.as_job(job.queue, job.id)
    successor.attempts, successor.delay = _put_off(job, "Its jobs are not in this store")
    return Outcome(job, "replace", successor=successor)


def _dispatch(job: Reserved, work: FollowUp) -> Outcome | None:
    """While the jobs' store is down, this waits and holds up nothing else."""
    try:
        store = configuration().connection(work.connection).backend
        try:
            once.push(store, work.jobs)
        except WriteRefused:
            for each in work.jobs:
                try:
                    once.push(store, [each])
                except WriteRefused as error:
                    once.push(store, [refusals.record_of(each, error)])
    except QueueError as error:
        attempts, pause = _put_off(job, str(error))
        if attempts.count == 1 or (isinstance(error, ConfigError) and pause == _LONGEST_PAUSE):
            log.error("An on_failure job cannot be dispatched yet, and is kept: %s", error)
        return Outcome(job, "release", attempts, pause)
    return None


def _put_off(job: Reserved, why: str) -> tuple[Attempts, float]:
    past = job.attempts or Attempts()
    attempts = replace(past, count=past.count + 1, error=refusals.line(why))
    return attempts, min(0.1 * 2.0 ** min(past.count, 20), _LONGEST_PAUSE)
