"""Pushes jobs that come from another store, for the outbox, failover and `move` alike."""

from collections.abc import Sequence

from msgspec.structs import replace

from queuekit.contracts import Backend, Envelope
from queuekit.contracts.batching import batches
from queuekit.contracts.uniqueness import FREED, in_mode
from queuekit.errors import WriteRefused
from queuekit.lifecycle import refusals
from queuekit.lifecycle.debouncing import is_debounced


def transfer(
    jobs: Sequence[Envelope], destination: Backend, *, keep_duplicates: bool = False
) -> dict[str, WriteRefused]:
    """Push jobs from another store, and return by id those that the destination will never take.

    The caller deletes the others afterwards, so a crash leaves each job in one store or both, and
    a repeat stores none twice. With `keep_duplicates`, a job whose key is held in the destination
    is stored all the same, without the key, unless it is debounced and has replaced the holder.
    """

    def push(some: Sequence[Envelope]) -> None:
        if (duplicates := destination.push(some)) and keep_duplicates:
            left = [job for job in some if job.id in duplicates and not is_debounced(job.key)]
            destination.push([replace(job, key=in_mode(job.key, FREED)) for job in left])

    refused = {}
    for batch in batches(jobs):
        for job, error in refusals.isolate(push, batch):
            if not job.attempts or refusals.isolate(push, [refusals.in_ascii(job)]):
                refused[job.id] = error
    return refused
