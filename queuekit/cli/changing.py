"""`queuekit cancel`, `run-now`, `retry`, `forget`, `prune` and `clear`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from queuekit.admin import batches, changing, forgetting, side_queues
from queuekit.admin.browsing import find, holds_jobs, is_id, ranges, total
from queuekit.cli import output, typed
from queuekit.cli.connecting import connect, open_store
from queuekit.cli.interaction import confirm, progress
from queuekit.cli.options import ConnectionOption, ForceOption, IdArgument, JsonOption, QueueOption
from queuekit.contracts import Backend
from queuekit.contracts.batching import chunks
from queuekit.errors import QueueError
from queuekit.lifecycle import retrying
from queuekit.text import plural

_IDS = typer.Argument(metavar="ID...", help="Ids from `queuekit jobs`.", show_default=False)


def cancel(
    id: IdArgument,
    terminate: Annotated[
        bool, typer.Option("--terminate", help="Stop a running handler at once.")
    ] = False,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Keep a job or a batch from starting, and tell what is running to stop."""
    id, chosen = typed.one_id(id), connect(connection)
    store = chosen.backend
    if not is_id(id):
        raise QueueError(typed.no_such_job(id, store))
    if not (kind := changing.cancel(chosen.name, id, terminate=terminate)):
        if batch := batches.find(store, id):
            raise QueueError(f"Batch {id} has ended already: its state is {batch.state}.")
        if (job := typed.job(store, id)).state == "failed":
            raise QueueError(f"Job {id} has failed already. `queuekit forget` deletes it.")
        raise QueueError(f"Job {id} has ended already: its state is {job.state}.")
    if json:
        output.as_json({"cancelled": kind, "id": id})
    elif kind == "batch" or not any(job.state == "running" for job in find(store, [id])):
        output.say(f"Cancelled {kind} {id}.")
    elif terminate:
        output.say(f"Job {id} is running, and its worker stops it now. It will not be retried.")
    else:
        output.say(f"Job {id} is running, and its worker tells it to stop. It will not be retried.")
        output.note("Its handler can still run to its end. --terminate stops it at once.")


def run_now(
    ids: Annotated[list[str], _IDS], connection: ConnectionOption = None, json: JsonOption = False
) -> None:
    """Make delayed jobs ready."""
    store, wanted, readied = open_store(connection), typed.ids(ids), set()
    for some in chunks(wanted):
        readied |= retrying.run_now(store, list(find(store, some)))
    if readied or json:
        _report("Readied", len(readied), "delayed job", json)
    _refuse_the_rest(store, wanted, readied, "delayed")


def retry(
    ids: Annotated[list[str] | None, _IDS] = None,
    every: Annotated[bool, typer.Option("--all", help="Every failed job.")] = False,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Forget the steps that durable jobs have saved.")
    ] = False,
    queue: QueueOption = None,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Make failed jobs ready again, with all their attempts to come."""
    if bool(ids) == every:
        raise QueueError("Give either the ids of failed jobs or --all. `queuekit failed` has them.")
    if ids and queue is not None:
        raise QueueError("--queue goes with --all. An id needs no queue.")
    store = open_store(connection)
    if ids:
        wanted = typed.ids(ids)
        with progress("Retrying") as report:
            retried = changing.retry(store, wanted, report, from_start=from_start)
        if retried or json:
            _report("Retried", len(retried), "failed job", json)
        _refuse_the_rest(store, wanted, retried, "failed")
        return
    queue = typed.queue_filter(store, queue)
    failed = total(ranges(store, queue, ["failed"]))
    with progress("Retrying") as report:
        count = changing.retry_all(store, queue, report, from_start=from_start)
    _report("Retried", count, "failed job", json)
    if count < failed:
        output.note(
            f"Left {plural(failed - count, 'job')}, because other jobs hold their unique keys or "
            "their transactions may not have committed. `queuekit failed` lists them."
        )


def forget(
    ids: Annotated[list[str], _IDS], connection: ConnectionOption = None, json: JsonOption = False
) -> None:
    """Delete failed jobs, and erase the records and results of finished ones."""
    store, wanted = open_store(connection), typed.ids(ids)
    with progress("Forgetting") as report:
        failed = changing.forget(store, wanted, report)
    handled = failed | {job.id for job in find(store, wanted)}
    others = (id for id in wanted if is_id(id) and id not in handled)
    erased = {id for id in others if forgetting.forget_finished(store, id)}
    if json:
        output.as_json({"removed": len(failed) + len(erased)})
    elif failed:
        output.say(f"Removed {plural(len(failed), 'failed job')}.")
    if erased and not json:
        output.say(f"Erased what was kept of {plural(len(erased), 'finished job')}.")
    _refuse_the_rest(store, wanted, failed | erased, "failed or finished")


def prune(
    hours: Annotated[
        float | None,
        typer.Option(metavar="N", help="Keep those of the last N hours. 0 keeps none."),
    ] = None,
    results: Annotated[
        bool, typer.Option("--results", help="Delete all the results that keep_result has kept.")
    ] = False,
    queue: QueueOption = None,
    force: ForceOption = False,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Delete old failed jobs and, without --queue, old finished batches. Or delete results."""
    if (hours is not None) == results:
        raise QueueError(
            "Give either --hours, for old failed jobs and batches, or --results, which deletes "
            "results of any age."
        )
    if hours is None:
        _prune_results(open_store(connection), queue, force, json)
        return
    if not hours >= 0:
        raise QueueError(f"--hours {hours:g} must be a number of at least 0.")
    store, moment = open_store(connection), changing.cutoff(hours)
    queue = typed.queue_filter(store, queue)
    old_jobs = changing.failed_before(store, moment, queue)
    old_batches = [] if queue else batches.prunable(store, hours * 3600)
    if (total(old_jobs) or old_batches) and not force:
        confirm(f"delete {_pruned(total(old_jobs), len(old_batches))} from {store.address}")
    with progress("Pruning") as report:
        jobs = changing.prune(store, old_jobs, moment, report)
    finished = batches.prune(store, old_batches)
    if not queue:
        side_queues.erase_half_stored(store, moment)
    if json:
        output.as_json({"removed": jobs, "batches": finished})
    else:
        age = f" older than {hours:g} h" if hours else ""
        output.say(f"Removed {_pruned(jobs, finished)}{age}.")


def _prune_results(store: Backend, queue: str | None, force: bool, json: bool) -> None:
    queue = None if queue is None else typed.queue(queue)  # It may hold nothing but results.
    if not force and (count := forgetting.count_results(store, queue)):
        confirm(f"delete {plural(count, 'result')} from {store.address}")
    _report("Removed", forgetting.prune_results(store, queue), "result", json)


def _pruned(jobs: int, finished: int) -> str:
    also = f" and {plural(finished, 'finished batch', 'finished batches')}" if finished else ""
    return plural(jobs, "failed job") + also


def clear(
    queue: Annotated[str, typer.Option("--queue", "-q", metavar="QUEUE", help="The queue.")],
    force: ForceOption = False,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Delete a queue's ready and delayed jobs."""
    store = open_store(connection)
    queue = typed.stored_queue(store, queue)
    count = total(changing.waiting(store, queue))
    if count:
        if not force:
            confirm(
                f"delete {plural(count, 'ready or delayed job')} from {queue} in {store.address}"
            )
        with progress("Clearing") as report:
            count = changing.clear(store, queue, report)
    _report("Removed", count, "job", json, f" from {queue}")
    if count and holds_jobs(store, queue, changing.WAITING):
        output.note(f"Jobs kept arriving, so some are still in {queue}.")


def _refuse_the_rest(store: Backend, ids: Sequence[str], changed: set[str], state: str) -> None:
    """Raise an error about the ids that were not changed, after the others have been."""
    if missed := [id for id in ids if id not in changed]:
        try:
            found = typed.job(store, missed[0]).state
            problem = f"Job {missed[0]} is {found}, not {state}."
            if found == state == "failed":
                problem = f"Job {missed[0]} was not retried. {retrying.KEY_IS_HELD}"
        except QueueError as error:
            problem = str(error)
        others = f" Also left: {', '.join(missed[1:6])}" if missed[1:] else ""
        more = f" and {len(missed) - 6:,} more" if missed[6:] else ""
        raise QueueError(problem + others + more)


def _report(verb: str, count: int, noun: str, json: bool, where: str = "") -> None:
    if json:
        output.as_json({verb.lower(): count})
    else:
        output.say(f"{verb} {plural(count, noun)}{where}.")
