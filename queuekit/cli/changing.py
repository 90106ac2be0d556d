"""`queuekit cancel`, `retry`, `forget`, `prune` and `clear`."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from queuekit.admin import batches, changing
from queuekit.admin.browsing import find, holds_jobs, is_id, total
from queuekit.cli import output, typed
from queuekit.cli.connecting import connect, open_store
from queuekit.cli.interaction import confirm, progress
from queuekit.cli.options import ConnectionOption, ForceOption, IdArgument, JsonOption, QueueOption
from queuekit.contracts import Backend
from queuekit.errors import QueueError
from queuekit.text import plural

_IDS = typer.Argument(metavar="ID...", help="Ids from `queuekit failed`.", show_default=False)


def cancel(id: IdArgument, connection: ConnectionOption = None, json: JsonOption = False) -> None:
    """Keep a job or a batch from starting, and tell what is running to stop."""
    id, chosen = typed.one_id(id), connect(connection)
    store = chosen.backend
    if not is_id(id):
        raise QueueError(typed.no_such_job(id, store))
    if not (kind := changing.cancel(chosen.name, id)):
        if batch := batches.find(store, id):
            raise QueueError(f"Batch {id} has ended already: its state is {batch.state}.")
        if any(find(store, [id])):
            raise QueueError(f"Job {id} has failed already. `queuekit forget` deletes it.")
        raise QueueError(typed.no_such_job(id, store))
    if json:
        output.as_json({"cancelled": kind, "id": id})
    elif kind == "job" and any(find(store, [id])):
        output.say(f"Job {id} is running, and its worker tells it to stop. It will not be retried.")
    else:
        output.say(f"Cancelled {kind} {id}.")


def retry(
    ids: Annotated[list[str] | None, _IDS] = None,
    every: Annotated[bool, typer.Option("--all", help="Every failed job.")] = False,
    queue: QueueOption = None,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Make failed jobs ready again, with fresh attempts."""
    if bool(ids) == every:
        raise QueueError("Give either the ids of failed jobs or --all. `queuekit failed` has them.")
    if ids and queue is not None:
        raise QueueError("--queue goes with --all. An id needs no queue.")
    store = open_store(connection)
    if ids:
        _change_each(store, ids, changing.retry, "Retried", json)
        return
    queue = typed.queue_filter(store, queue)
    with progress("Retrying") as report:
        count = changing.retry_all(store, queue, report)
    _report("Retried", count, "failed job", json)


def forget(
    ids: Annotated[list[str], _IDS], connection: ConnectionOption = None, json: JsonOption = False
) -> None:
    """Delete failed jobs."""
    _change_each(open_store(connection), ids, changing.forget, "Removed", json)


def prune(
    hours: Annotated[
        float, typer.Option(metavar="N", help="Keep those of the last N hours. 0 keeps none.")
    ],
    queue: QueueOption = None,
    force: ForceOption = False,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Delete old failed jobs and, without --queue, old finished batches."""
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
    if json:
        output.as_json({"removed": jobs, "batches": finished})
    else:
        age = f" older than {hours:g} h" if hours else ""
        output.say(f"Removed {_pruned(jobs, finished)}{age}.")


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
            confirm(f"delete {plural(count, 'waiting job')} from {queue} in {store.address}")
        with progress("Clearing") as report:
            count = changing.clear(store, queue, report)
    _report("Removed", count, "job", json, f" from {queue}")
    if count and holds_jobs(store, queue, changing.WAITING):
        output.note(f"Jobs kept arriving, so some are still waiting in {queue}.")


def _change_each(
    store: Backend,
    given: Sequence[str],
    change: Callable[[Backend, Sequence[str], changing.Progress], set[str]],
    verb: str,
    json: bool,
) -> None:
    """One wrong id does not hold up the others."""
    ids = typed.ids(given)
    with progress("Working") as report:
        changed = change(store, ids, report)
    if changed or json:
        _report(verb, len(changed), "failed job", json)
    if missed := [id for id in ids if id not in changed]:
        problem = typed.no_such_job(missed[0], store)
        for job in find(store, missed[:1]):
            problem = f"Job {job.id} is {job.state}, not failed. `queuekit failed` lists those."
        others = f" Also left: {', '.join(missed[1:6])}" if missed[1:] else ""
        more = f" and {len(missed) - 6:,} more" if missed[6:] else ""
        raise QueueError(problem + others + more)


def _report(verb: str, count: int, noun: str, json: bool, where: str = "") -> None:
    if json:
        output.as_json({verb.lower(): count})
    else:
        output.say(f"{verb} {plural(count, noun)}{where}.")
