"""The part of a settlement that concerns the jobs of its own queue."""

from msgspec.structs import replace

from queuekit.contracts import Conflicts, Envelope, Outcome, Settlement, Unchanged, uniqueness
from queuekit.memory.job import Job
from queuekit.memory.queue import Queue


def find_conflicts(queue: Queue, settlement: Settlement, now: float) -> Conflicts:
    conflicts = Conflicts()
    leases = [(lease, True) for lease in settlement.done]
    leases += [(outcome.job, outcome.action != "keep") for outcome in settlement.outcomes]
    for lease, gives_up_lease in leases:
        if not (job := queue.held(lease.id, lease.token)):
            conflicts.stale.add(lease.id)
        elif gives_up_lease and job.cancelled and not lease.cancelled:
            conflicts.cancelled.add(lease.id)
    for id in settlement.removed:
        if id not in queue.jobs or queue.jobs[id].state(now) == "running":
            conflicts.stale.add(id)
    for seen in settlement.unchanged:
        if (job := queue.jobs.get(seen.id)) and seen != _as_it_is(job, now):
            conflicts.stale.add(seen.id)
    return conflicts


def _as_it_is(job: Job, now: float) -> Unchanged:
    signals, stamp = len(list(job.signals)), uniqueness.dispatched_at(job.key)
    return Unchanged(job.id, job.state(now), job.at(now), job.cancelled, signals, stamp)


def apply(queue: Queue, settlement: Settlement, now: float) -> None:
    """Make the changes of a settlement that has no conflict."""
    for lease in settlement.refunds():
        queue.groups.refund(lease, now)
    for id in (*(lease.id for lease in settlement.done), *settlement.removed):
        queue.delete(queue.jobs[id])
    for id, name in settlement.consumed:
        if job := queue.jobs.get(id):
            job.signals.consume(name)
    for outcome in settlement.outcomes:
        _apply_outcome(queue, queue.jobs[outcome.job.id], outcome, now)


def _apply_outcome(queue: Queue, job: Job, outcome: Outcome, now: float) -> None:
    if outcome.attempts is not None:
        job.attempts = outcome.attempts
    if outcome.failure and outcome.action != "keep":
        queue.groups.failed(job, now)
    if outcome.action == "release":
        job.release(outcome.delay, now)
        queue.notify()
    elif outcome.action == "fail":
        queue.fail(job, now)
    elif outcome.action == "wait" and outcome.wait:
        queue.suspend(job, outcome.wait, now)
    elif outcome.action == "replace" and outcome.successor:
        queue.delete(job)
        queue.push(_placed(outcome.successor, job), now, job.signals)


def _placed(successor: Envelope, job: Job) -> Envelope:
    has_own_time = successor.delay or successor.at is not None or successor.wait
    return successor if has_own_time else replace(successor, at=job.place)
