"""Moves what format 1 knew of a Django task, in a record of its own, into its job or result."""

from collections import defaultdict

import msgspec
from msgspec.structs import replace

from queuekit.admin.migration import format1 as old
from queuekit.admin.migration import paging
from queuekit.admin.migration.jobs import Jobs
from queuekit.admin.migration.run import Run
from queuekit.contracts import Attempts, KeptResult, Result
from queuekit.contracts.retry import KEPT_ATTEMPTS, LOST, Attempt, Raised, read_notes
from queuekit.lifecycle import results
from queuekit.lifecycle.details import Details

_AT_ONCE = 20
"""A result is read whole, and can take a megabyte."""


def convert_tasks(run: Run, jobs: Jobs) -> None:
    """The results must have been converted before."""
    for page in paging.records(run.store, old.TASK):
        tasks = {
            id: task
            for id, record in page.items()
            if (task := run.decode(record.value, old.Task, f"The task {id}", json=True))
        }
        ids = list(tasks)
        for start in range(0, len(ids), _AT_ONCE):
            kept: dict[str, list[Result]] = defaultdict(list)
            for each in run.store.read_results(ids[start : start + _AT_ONCE]):
                kept[each.queue] += _with_details(each, tasks[each.id])
            for queue, own in kept.items():
                paging.keep(run.store, queue, own)
        for found in paging.find(run.store, ids):
            jobs.set_attempts(
                (job, _with_runs(job.attempts, tasks[job.id]))
                for job in found
                if job.attempts and not read_notes(job.attempts).attempts
            )
        run.count("Django task", len(tasks))
        paging.delete_records(run.store, old.TASK, page)
        run.advance(0)


def _with_details(result: KeptResult, task: old.Task) -> list[Result]:
    if not (kept := results.decode(result.value)) or kept.details:
        return []
    error = kept.value.note if kept.state == "failed" else ""
    runs, raised = _runs(task, len(task.worker_ids), error, returned=kept.state == "succeeded")
    # The record has the arguments as they were given, and not by their parameters' names.
    payload = msgspec.json.encode({"$args": task.args, "$kwargs": task.kwargs})
    extra = msgspec.json.encode(task.enqueued).decode()
    kept.details = Details(payload, extra, runs, raised, task.ended_at)
    return [kept.as_result(result.id, result.seconds)]


def _with_runs(attempts: Attempts, task: old.Task) -> Attempts:
    """Leases that were lost after the last run stay unlisted, as they do in format 2."""
    count = min(len(task.worker_ids), attempts.count)
    runs, raised = _runs(task, count, attempts.error if task.ended_at else LOST, returned=False)
    counted = count, max(attempts.crashes - (attempts.count - count), 0)
    notes = replace(read_notes(attempts), attempts=runs, raised=raised, counted=counted)
    return replace(attempts, notes=msgspec.json.encode(notes).decode())


def _runs(
    task: old.Task, count: int, last_error: str, *, returned: bool
) -> tuple[tuple[Attempt, ...], tuple[Raised, ...]]:
    """The record does not say which run raised which error, so they count as the latest ones."""
    last_raised = count if task.ended_at and not returned else count - 1
    numbers = range(last_raised, 0, -1)
    raised = [Raised(n, *error) for n, error in zip(numbers, task.errors[::-1], strict=False)]
    failed = {each.number for each in raised}
    runs = [
        Attempt(n, "failed" if n in failed else "unknown", worker=worker)
        for n, worker in enumerate(task.worker_ids[:count], 1)
    ][-KEPT_ATTEMPTS:]
    if runs:
        runs[0] = replace(runs[0], started=task.started_at)
        started, ended = task.last_attempted_at, task.ended_at
        seconds = ended - started if started and ended else None
        outcome = "returned" if returned else runs[-1].outcome if ended else "lost"
        last = replace(runs[-1], outcome=outcome, error=last_error)
        runs[-1] = replace(last, started=started, seconds=seconds)
    return tuple(runs), tuple(reversed(raised))
