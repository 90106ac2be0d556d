"""Runs the jobs of a side queue, which are queuekit's own and need no runner."""

import logging
from collections.abc import Sequence
from typing import get_args

import msgspec
from msgspec.structs import replace

from queuekit.contracts import (
    BATCH_JOBS,
    Attempts,
    Backend,
    Outcome,
    Reserved,
    Settlement,
)
from queuekit.contracts.queues import EVENTS, main_queue
from queuekit.contracts.workflow import BATCH, split_spans
from queuekit.errors import ConfigError, QueueError, WriteRefused
from queuekit.lifecycle import batch_runs, batches, moved, once, refusals, starting, tasks
from queuekit.lifecycle.durable import events, waiting
from queuekit.lifecycle.follow_ups import (
    FOLLOW_UP,
    LONGEST_PAUSE,
    SAME_STORE,
    FollowUp,
    pause_after,
    read_follow_up,
)
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration

log = logging.getLogger("queuekit")


def run(settler: Settler, jobs: Sequence[Reserved]) -> set[str]:
    """Run and settle jobs of one side queue. After an error, the call can be repeated.

    Returns queues in which that may have made a job ready.
    """
    if main_queue(jobs[0].queue) == EVENTS:
        failures, woken = events.run(settler.store, jobs)
        failed = {each.job.id for each in failures}
        settle(settler.store, [job for job in jobs if job.id not in failed], failures)
        return woken
    ids = [job.id for job in jobs if job.name == BATCH]
    signals = batches.read_signals(settler.store, jobs[0].queue, ids) if ids else {}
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
    settle(settler.store, done, [])
    for outcome in outcomes:
        settle(settler.store, [], [outcome])
    return {main_queue(jobs[0].queue)}


def settle(store: Backend, done: list[Reserved], outcomes: list[Outcome]) -> None:
    """Settle those of queuekit's own jobs that the caller still holds."""
    while jobs := [*done, *(outcome.job for outcome in outcomes)]:
        if not (conflicts := store.settle(Settlement(jobs[0].queue, done, outcomes=outcomes))):
            return
        lost = conflicts.stale | conflicts.cancelled
        done = [job for job in done if job.id not in lost]
        outcomes = [outcome for outcome in outcomes if outcome.job.id not in lost]


def _follow_up(settler: Settler, job: Reserved) -> Outcome | None:
    """Do a follow-up's work. Return None if all of it is done, and otherwise its outcome."""
    try:
        if job.name != FOLLOW_UP:
            raise msgspec.DecodeError(f"this release knows no job named {job.name}")
        work = read_follow_up(job.payload)
    except msgspec.DecodeError as error:
        log.error("The follow-up %s in %s cannot be read: %s", job.id, job.queue, error)
        return Outcome(job, "fail", Attempts(error=f"Corrupt follow-up: {error}"))
    if work.jobs:
        return _dispatch(settler.store, job, work)
    if work.signals:
        return _signal(settler.store, job, work)
    if work.recheck:
        waiting.recheck(settler.store, work.recheck)
        return None
    return _do_task(settler, job, work)


def _do_task(settler: Settler, job: Reserved, work: FollowUp) -> Outcome | None:
    """Start, cancel or delete the next page of a follow-up's jobs, and keep the rest for later."""
    actions: tuple[tasks.Action, ...] = get_args(tasks.Action)
    action = max(actions, key=lambda each: bool(getattr(work, each)))
    ids, left = split_spans(getattr(work, action), BATCH_JOBS)
    missed = tasks.do(settler, action, ids, work.given)
    rest = replace(work, **{action: left + missed})
    if missed:
        return moved.put_off(job, rest)
    return Outcome(job, "replace", successor=rest.as_job(job.queue, job.id)) if left else None


def _signal(store: Backend, job: Reserved, work: FollowUp) -> Outcome | None:
    """Deliver a follow-up's signals.

    A signal for a job that is gone is dropped as a repeat, unless a move is unfinished.
    """
    if work.starts:
        starting.remove_guard(store, job.queue, work.starts)
    absent = moved.attempt(store, lambda: store.signal(work.signals).absent)
    for signal in work.signals if work.ends_delay else ():
        store.end_delay(signal.queue, [signal.id])
    if not absent:
        return None
    left = [each for each in work.signals if each.id in absent]
    return moved.put_off(job, replace(work, signals=left))


def _dispatch(store: Backend, job: Reserved, work: FollowUp) -> Outcome | None:
    """Store a follow-up's jobs. If their store is down, release the follow-up for a later try."""
    try:
        if work.connection != SAME_STORE:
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
        if attempts.count == 1 or (isinstance(error, ConfigError) and pause == LONGEST_PAUSE):
            log.error("%s cannot be dispatched yet, and is kept: %s", work.jobs[0].name, error)
        return Outcome(job, "release", attempts, pause)
    return None


def _put_off(job: Reserved, why: str) -> tuple[Attempts, float]:
    past = job.attempts or Attempts()
    attempts = replace(past, count=past.count + 1, error=refusals.line(why))
    return attempts, pause_after(past.count)
