"""Gives a job that was dispatched without its code the key and group that it declares."""

from collections.abc import Sequence

from queuekit.contracts import Backend, Envelope, Outcome, Reserved, grouping, uniqueness
from queuekit.contracts.spec import Target, read_headers
from queuekit.lifecycle import refusals

_TO_THE_BACK = 1e-6


def with_key_and_group(job: Reserved, target: Target, key: str, group: str) -> Outcome:
    # The other jobs of a workflow know this one by its queue, so it must stay there.
    queue = job.queue if read_headers(job.headers).place else target.queue
    successor = Envelope(job.id, queue, job.name, job.payload, job.headers, target.priority)
    successor.attempts, successor.key, successor.group = job.attempts, key, group
    if key.startswith(uniqueness.DEBOUNCED):
        successor.delay = target.delay
    elif key and not (job.key or key.startswith(uniqueness.FREED) or grouping.is_ordered(group)):
        # In its old place it would run, and free the key, before its duplicates had been seen.
        successor.delay = _TO_THE_BACK
    return Outcome(job, "replace", successor=successor)


def send_to_own_queues(
    store: Backend, outcomes: Sequence[Outcome]
) -> tuple[list[Reserved], list[Outcome]]:
    """Give the successors their jobs' priorities, and push those that belong in another queue.

    Returns the jobs that are now stored there too, and the outcomes of all the others.
    """
    successors = {each.job.id: each.successor for each in outcomes if each.successor}
    if not successors:
        return [], list(outcomes)
    for found in store.find(list(successors), small=True):
        if not grouping.is_ordered(successors[found.id].group):
            successors[found.id].priority = found.priority
    sent, staying = [], []
    for outcome in outcomes:
        job, successor = outcome.job, outcome.successor
        if not successor or successor.queue == job.queue:
            staying.append(outcome)
        elif error := refusals.push_even_if_full(store, successor):
            staying.append(refusals.failure(job, error))
        else:
            sent.append(job)
    return sent, staying
