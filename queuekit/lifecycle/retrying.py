"""Makes failed and delayed jobs ready, at an operator's request."""

from collections.abc import Sequence

from queuekit.contracts import Backend, Signal, StoredJob
from queuekit.contracts import retry as policy
from queuekit.contracts.batching import by_queue
from queuekit.contracts.queues import is_internal


def is_uncommitted(job: StoredJob) -> bool:
    """Whether it has failed because nobody told the store if its transaction had committed."""
    return job.state == "failed" and job.wait is not None


def retry(store: Backend, jobs: Sequence[StoredJob]) -> set[str]:
    """Returns the ids of those that were failed. They keep only their list of past attempts."""
    revived: set[str] = set()
    for queue, own in by_queue(job for job in jobs if job.state == "failed").items():
        if released := {job.id for job in own if is_uncommitted(job)}:
            revived |= (
                released - store.signal([Signal(queue, id) for id in sorted(released)]).absent
            )
        if attempts := {job.id: policy.afresh(job.attempts) for job in own if job.wait is None}:
            revived |= store.revive(queue, attempts)
    return revived


def run_now(store: Backend, jobs: Sequence[StoredJob]) -> set[str]:
    """Returns the ids of those that were delayed."""
    delayed = (job for job in jobs if job.state == "delayed" and not is_internal(job.queue))
    return {
        id
        for queue, own in by_queue(delayed).items()
        for id in store.end_delay(queue, [job.id for job in own])
    }
