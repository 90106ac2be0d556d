"""`queuekit jobs`, `failed` and `show`."""

import time
from collections.abc import Callable, Sequence
from json import dumps
from typing import Annotated

import typer

from queuekit.admin import batches, browsing
from queuekit.admin.browsing import STATES, Page
from queuekit.admin.details import JobDetails, details
from queuekit.cli import output, typed
from queuekit.cli.connecting import open_store
from queuekit.cli.options import (
    ConnectionOption,
    IdArgument,
    JsonOption,
    LimitOption,
    OffsetOption,
    QueueOption,
)
from queuekit.cli.output import duration
from queuekit.contracts import State
from queuekit.errors import QueueError, suggestion
from queuekit.text import plural

_ROWS = 50
_MOMENTS = {"ready": "Ready since", "delayed": "Due", "running": "Lease ends", "failed": "Failed"}


def jobs(
    queue: QueueOption = None,
    state: Annotated[
        str | None,
        typer.Option("--state", "-s", metavar="STATE", help="ready, delayed, running or failed."),
    ] = None,
    limit: LimitOption = None,
    offset: OffsetOption = 0,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """List jobs by queue and state."""
    states = STATES if state is None else [_state(state)]
    store = open_store(connection)
    queue = typed.queue_filter(store, queue)
    page = browsing.page(store, queue, states, offset, _limit(limit, json))
    if json:
        output.as_json_list(map(details, page.jobs))
    elif page.total:
        titles = ("ID", "Job", "Queue", "State", "When", "Attempts", "Arguments")
        _print_page(page, offset, titles, _job_row)
    elif state:
        output.say(f"No {states[0]} jobs{_within(queue)}. `queuekit stats` counts every state.")
    else:
        output.say(f"No jobs{_within(queue)}. Jobs that succeed are deleted.")


def failed(
    queue: QueueOption = None,
    limit: LimitOption = None,
    offset: OffsetOption = 0,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """List failed jobs, the newest first."""
    store = open_store(connection)
    queue = typed.queue_filter(store, queue)
    page = browsing.latest_failures(store, queue, offset, _limit(limit, json))
    if json:
        output.as_json_list(map(details, page.jobs))
    elif page.total:
        titles = ("ID", "Job", "Queue", "Failed", "Attempts", "Error")
        _print_page(page, offset, titles, _failure_row)
        output.note("`queuekit show ID` has the traceback. `queuekit retry ID` runs a job again.")
    else:
        output.say(f"No failed jobs{_within(queue)}.")


def show(id: IdArgument, connection: ConnectionOption = None, json: JsonOption = False) -> None:
    """Show one job, with its arguments and traceback, or a batch's progress."""
    id, store = typed.one_id(id), open_store(connection)
    if batch := batches.find(store, id):
        _show_batch(batch, json)
    elif job := next(browsing.find(store, [id]), None):
        _show_job(details(job), json)
    else:
        raise QueueError(typed.no_such_job(id, store))


def _show_job(job: JobDetails, json: bool) -> None:
    if json:
        output.as_json(job)
        return
    attempts = f"{job.attempts} ({job.failures} failed, {job.crashes} crashed)"
    options = (f"{name}={value}" for name, value in job.options.items())
    done_and_total = [n for n in (job.progress or {}).values() if n is not None]
    facts = {
        "ID": job.id,
        "Job": job.name,
        "Queue": job.queue,
        "State": job.state,
        _MOMENTS[job.state]: f"{job.at:%Y-%m-%d %H:%M:%S} UTC ({_when(job)})",
        "Priority": str(job.priority),
        "Attempts": attempts if job.attempts else "0",
        "Options": ", ".join(options),
        "Group": job.group,
        "Unique key": job.unique_key,
        "Batch": job.batch,
        "Progress": " of ".join(f"{n:,.15g}" for n in done_and_total),
        "Error": job.error,
    }
    output.fields({label: value for label, value in facts.items() if value})
    output.section("Corrupt payload" if job.arguments is None else "Arguments", _arguments(job, 2))
    if job.traceback:
        output.section("Traceback", job.traceback)


def _show_batch(batch: batches.BatchDetails, json: bool) -> None:
    if json:
        output.as_json(batch)
        return
    ended = f"{batch.succeeded:,} succeeded, {batch.failed:,} failed, {batch.cancelled:,} cancelled"
    members = f"{batch.total:,} ({ended}, {batch.pending:,} pending)"
    output.fields({"Batch": batch.id, "State": batch.state, "Members": members})


def _state(text: str) -> State:
    word = typed.unquoted(text).lower()
    for state in STATES:
        if state == word:
            return state
    raise QueueError(
        f"--state {text!r} must be ready, delayed, running or failed.{suggestion(word, STATES)}"
    )


def _limit(limit: int | None, json: bool) -> int | None:
    """None is all."""
    if limit is None:
        return None if json else _ROWS
    return limit or None


def _within(queue: str | None) -> str:
    return f" in {queue}" if queue else ""


def _print_page(
    page: Page, offset: int, titles: Sequence[str], row: Callable[[JobDetails], list[str]]
) -> None:
    # Cut at once, so that large payloads are not all held in memory.
    rows = [[cell[:300] for cell in row(details(job))] for job in page.jobs]
    if not rows:
        output.say(f"--offset {offset} is past the end of the {plural(page.total, 'job')}.")
        return
    output.table(titles, rows, right=["Attempts"])
    end = offset + len(rows)
    if len(rows) < page.total:
        more = f" For more: --offset {end}, or --limit 0 for all." if end < page.total else ""
        output.note(f"{offset + 1:,} to {end:,} of {page.total:,}.{more}")


def _job_row(job: JobDetails) -> list[str]:
    when = "now" if job.state == "running" else _when(job)
    return [job.id, job.name, job.queue, job.state, when, str(job.attempts), _arguments(job)]


def _failure_row(job: JobDetails) -> list[str]:
    return [job.id, job.name, job.queue, _when(job), str(job.attempts), job.error]


def _when(job: JobDetails) -> str:
    ahead = job.at.timestamp() - time.time()
    if job.state in ("delayed", "running"):
        return f"in {duration(ahead)}"
    return f"{duration(-ahead)} ago"


def _arguments(job: JobDetails, indent: int | None = None) -> str:
    if job.corrupt_payload is not None:
        return job.corrupt_payload
    return dumps(job.arguments, indent=indent, ensure_ascii=False)
