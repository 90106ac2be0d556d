"""`queuekit retry`, `forget`, `prune` and `clear`."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from queuekit.cli import output, typed
from queuekit.cli.connecting import open_store
from queuekit.cli.interaction import confirm, progress
from queuekit.cli.options import ConnectionOption, ForceOption, JsonOption, QueueOption
from queuekit.cli.text import plural
from queuekit.contracts import Backend
from queuekit.errors import QueueError
from queuekit.operations import changing
from queuekit.operations.browsing import find, total

_IDS = typer.Argument(metavar="ID...", help="Ids from `queuekit failed`.", show_default=False)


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
    """Delete old failed jobs."""
    if not hours >= 0:
        raise QueueError(f"--hours {hours:g} must be a number of at least 0.")
    store, moment = open_store(connection), changing.cutoff(hours)
    queue = typed.queue_filter(store, queue)
    count = total(changing.failed_before(store, moment, queue))
    if count:
        if not force:
            confirm(f"delete {plural(count, 'failed job')} from {store.address}")
        with progress("Pruning") as report:
            count = changing.prune(store, moment, queue, report)
    _report("Removed", count, "failed job", json, f" older than {hours:g} h" if hours else "")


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
    if count and (left := total(changing.waiting(store, queue))):
        output.note(f"Jobs kept arriving: {queue} now has {left:,} waiting.")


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
