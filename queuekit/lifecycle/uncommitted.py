"""Jobs that are stored before their transaction commits, and wait to hear that it has.

Their producer releases them after the COMMIT, or removes them after a rollback. If it does neither,
they fail at their deadline, and only a late release or a retry of their ids lets them run. In a
workflow just the first job waits in this way, because all the others wait for that one.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from queuekit.contracts import Backend, Envelope, Signal, Signalled, Wait
from queuekit.contracts.batching import by_queue
from queuekit.lifecycle import starting


def awaiting_commit(jobs: Sequence[Envelope], seconds: float) -> list[Envelope]:
    """Return copies of the jobs that wait for a commit, and fail if none comes within `seconds`.

    In a workflow, the first job and the starter get that wait.
    """
    waiting: list[Envelope] = []
    plain = Wait(seconds=seconds, fails=True)
    for unit, is_workflow in starting.units(jobs):
        if is_workflow:
            first, *others, starter = unit
            wait = replace(first.wait or plain, seconds=seconds, fails=True)
            waiting += [replace(first, wait=wait), *others, replace(starter, wait=plain)]
            continue
        for job in unit:
            is_delayed = job.delay or job.at is not None
            delay = job.delay if job.at is None else 0
            wait = replace(plain, delay=delay, not_before=job.at) if is_delayed else plain
            waiting.append(replace(job, delay=0, at=None, wait=wait))
    return waiting


def first_jobs(jobs: Sequence[Envelope]) -> list[Envelope]:
    """Return the jobs to signal after a commit. In a workflow, that is only the first."""
    return [
        job
        for unit, is_workflow in starting.units(jobs)
        for job in (unit[:1] if is_workflow else unit)
    ]


def release(store: Backend, jobs: Sequence[Envelope]) -> Signalled:
    """End the wait of jobs whose transaction has committed.

    They take their unique keys only now, so the answer names the duplicates.
    """
    answer = store.signal([Signal(job.queue, job.id) for job in first_jobs(jobs)])
    for unit, is_workflow in starting.units(jobs):
        if is_workflow:
            starting.start_members(store, unit)
    return answer


def remove(store: Backend, jobs: Sequence[Envelope]) -> None:
    """Delete whole workflows, and up to `BATCH_JOBS` other jobs, without a record."""
    for unit, is_workflow in starting.units(jobs):
        if is_workflow:
            starting.withdraw(store, unit)
            continue
        for queue, own in by_queue(unit).items():
            ids = [job.id for job in own]
            if overdue := set(ids) - store.remove(queue, "waiting", ids):
                store.remove(queue, "failed", list(overdue))
