"""Finds the jobs of queuekit's own that have failed, which no list of failed jobs shows."""

from collections.abc import Iterator, Mapping

import msgspec

from queuekit.contracts import BATCH_JOBS, Backend, Counts, Finding, StoredJob
from queuekit.contracts.queues import is_side_queue
from queuekit.contracts.workflow import Span
from queuekit.lifecycle import retrying, starting
from queuekit.lifecycle.follow_ups import FOLLOW_UP, read_follow_up

_MOST_FINDINGS = 10


def findings(store: Backend, counts: Mapping[str, Counts]) -> Iterator[Finding]:
    for job in _failed(store, counts)[:_MOST_FINDINGS]:
        if _half_stored(job):
            text = f"The workflow {job.id[:24]} was never stored whole, so none of it has run."
            yield Finding("workflows", "warning", text, "`queuekit prune` deletes its jobs.")
        else:
            text = f"{job.name} {job.id} has failed. {retrying.error_of(job)}"
            fix = f"Run `queuekit retry {job.id}`, or `queuekit forget {job.id}` to give it up."
            yield Finding("workflows", "error", text, fix)


def erase_half_stored(store: Backend, before: float) -> None:
    """Delete the workflows whose guard failed before this time."""
    for job in _failed(store, store.counts()):
        if job.at < before and (span := _half_stored(job)):
            starting.erase(store, job.queue, span)


def _failed(store: Backend, counts: Mapping[str, Counts]) -> list[StoredJob]:
    queues = (queue for queue, own in counts.items() if own.failed and is_side_queue(queue))
    return [job for queue in queues for job in store.browse(queue, "failed", 0, BATCH_JOBS)]


def _half_stored(job: StoredJob) -> Span | None:
    """The jobs that this one guards, if it is a guard whose wait has run out."""
    if job.name != FOLLOW_UP or not job.wait:
        return None
    try:
        return next(iter(read_follow_up(job.payload).erase), None)
    except msgspec.DecodeError:
        return None
