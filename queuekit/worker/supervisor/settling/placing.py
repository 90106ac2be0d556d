"""Gives a job that was dispatched without its code the key and group that it declares."""

from queuekit.contracts import Envelope, Outcome, Reserved, grouping, uniqueness
from queuekit.contracts.spec import Target

_TO_THE_BACK = 1e-6


def placed(job: Reserved, target: Target, key: str, group: str) -> Outcome:
    successor = Envelope(job.id, target.queue, job.name, job.payload, job.headers, target.priority)
    successor.attempts, successor.key, successor.group = job.attempts, key, group
    if key.startswith(uniqueness.DEBOUNCED):
        successor.delay = target.delay
    elif key and not (job.key or key.startswith(uniqueness.FREED) or grouping.is_ordered(group)):
        # In its old place it would run, and free the key, before its waiting twins were seen.
        successor.delay = _TO_THE_BACK
    return Outcome(job, "replace", successor=successor)
