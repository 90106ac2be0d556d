"""Makes failed and delayed jobs ready, at an operator's request."""

from collections.abc import Iterable, Sequence

from queuekit.contracts import Backend, Settlement, Signal, StoredJob
from queuekit.contracts import retry as policy
from queuekit.contracts.batching import by_queue, chunks, sized
from queuekit.contracts.queues import is_internal
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import first_id
from queuekit.lifecycle import previous
from queuekit.lifecycle.durable import saved
from queuekit.lifecycle.follow_ups import FOLLOW_UP

UNCOMMITTED = (
    "It is unknown whether its transaction committed, because its producer did not report back. "
    "If that transaction's data is there, run `queuekit retry` with this id, and otherwise "
    "`queuekit forget`."
)


KEY_IS_HELD = (
    "Another job holds its unique key and does the same work, so it stays failed. Forget it, or "
    "retry it once that job has ended."
)


def is_uncommitted(job: StoredJob) -> bool:
    """Whether it has failed because nobody told the store if its transaction had committed."""
    return job.state == "failed" and job.wait is not None


def error_of(job: StoredJob) -> str:
    """Return one line about a job's last failure.

    A job that has failed at the deadline for its commit has no stored error, so it gets this one.
    """
    if is_uncommitted(job) and job.name != FOLLOW_UP:
        return UNCOMMITTED
    return job.attempts.error if job.attempts else ""


def uncommitted_starts(store: Backend, jobs: Sequence[StoredJob]) -> dict[str, StoredJob]:
    """Find the jobs whose workflow cannot start, because its commit was never confirmed.

    The answer maps the id of each to the first job of its workflow.
    """
    waiting = (job for job in jobs if job.state == "waiting" and read_headers(job.headers).place)
    first_ids = {job.id: first_id(job.id) for job in waiting}
    found = (job for ids in chunks([*{*first_ids.values()}]) for job in store.find(ids, small=True))
    failed = {job.id: job for job in found if is_uncommitted(job)}
    return {id: failed[first] for id, first in first_ids.items() if first in failed}


def retry(store: Backend, jobs: Sequence[StoredJob], *, from_start: bool = False) -> set[str]:
    """Make failed jobs ready, and return their ids. Their counts of attempts start again.

    A workflow whose transaction may not have committed is revived by any of its jobs. With
    `from_start`, durable jobs forget their saved steps.
    """
    if from_start:
        _forget_steps(store, [job for job in jobs if job.state == "failed"])
    starts = uncommitted_starts(store, jobs)
    revived = _revive(store, {job.id: job for job in (*jobs, *starts.values())}.values())
    return {job.id for job in jobs if starts.get(job.id, job).id in revived}


def _forget_steps(store: Backend, jobs: Sequence[StoredJob]) -> None:
    for queue, own in by_queue(jobs).items():
        signals = previous.stored_signals(store, queue, [job.id for job in own])
        for some in chunks([(each.id, each.name) for each in signals if saved.is_own(each)]):
            store.settle(Settlement(queue, consumed=some))


def _revive(store: Backend, jobs: Iterable[StoredJob]) -> set[str]:
    revived: set[str] = set()
    for queue, own in by_queue(job for job in jobs if job.state == "failed").items():
        if released := {job.id for job in own if is_uncommitted(job)}:
            revived |= (
                released - store.signal([Signal(queue, id) for id in sorted(released)]).absent
            )
        kept = [(job.id, policy.afresh(job.attempts)) for job in own if job.wait is None]
        for some in sized(kept, [len(attempts.notes) if attempts else 0 for _, attempts in kept]):
            revived |= store.revive(queue, dict(some))
    return revived


def run_now(store: Backend, jobs: Sequence[StoredJob]) -> set[str]:
    """Make the delayed jobs among these ready now, and return their ids."""
    delayed = (job for job in jobs if job.state == "delayed" and not is_internal(job.queue))
    delayed = (job for job in delayed if not job.cancelled)
    return {
        id
        for queue, own in by_queue(delayed).items()
        for id in store.end_delay(queue, [job.id for job in own])
    }
