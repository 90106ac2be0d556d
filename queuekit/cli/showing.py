"""`queuekit show`."""

import time
from json import dumps
from typing import Any

from msgspec.structs import asdict

from queuekit.admin import batches
from queuekit.cli import output, typed
from queuekit.cli.connecting import open_store
from queuekit.cli.options import ConnectionOption, IdArgument, JsonOption
from queuekit.cli.output import duration, moment
from queuekit.dispatch.info import AttemptInfo, JobInfo
from queuekit.dispatch.step_info import StepInfo

_MOMENTS = {
    "waiting": "Waiting since",
    "ready": "Ready since",
    "delayed": "Due",
    "running": "Lease ends",
    "failed": "Failed",
}
_LONGEST_VALUE = 100
"""`--json` has the whole of a step's value."""


def show(id: IdArgument, connection: ConnectionOption = None, json: JsonOption = False) -> None:
    """Show a stored or finished job, with its arguments and attempts, or a batch's progress."""
    id, store = typed.one_id(id), open_store(connection)
    if batch := batches.find(store, id):
        _show_batch(batch, json)
    else:
        _show_job(typed.job(store, id), json)


def as_data(job: JobInfo) -> dict[str, Any]:
    """Return a job as `--json` prints it, with `attempts` as a count and the list apart."""
    data = asdict(job)
    return data | {"attempts": data.pop("attempt_count"), "attempt_list": job.attempts}


def when(job: JobInfo) -> str:
    if not job.at:
        return ""
    ahead = job.at.timestamp() - time.time()
    if job.state in ("delayed", "running"):
        return f"in {duration(ahead)}"
    return f"{duration(-ahead)} ago"


def arguments(job: JobInfo, indent: int | None = None) -> str:
    if job.arguments is None:
        return job.corrupt_payload or ""
    return dumps(job.arguments, indent=indent, ensure_ascii=False)


def _show_job(job: JobInfo, json: bool) -> None:
    if json:
        output.as_json(as_data(job))
        return
    attempts = f"{job.attempt_count} ({job.failures} failed, {job.crashes} crashed)"
    options = (f"{name}={value}" for name, value in job.options.items())
    done_and_total = [n for n in (job.progress or {}).values() if n is not None]
    facts = {
        "ID": job.id,
        "Job": job.name,
        "Queue": job.queue,
        "State": _state(job),
        _MOMENTS.get(job.state, "Finished"): job.at and f"{moment(job.at)} ({when(job)})",
        "Waits for": job.waits_for,
        "Expires": job.expires_at and moment(job.expires_at),
        "Priority": None if job.priority is None else str(job.priority),
        "Attempts": attempts if job.attempt_count else job.at and "0",
        "Options": ", ".join(options),
        "Group": job.group,
        "Unique key": job.unique_key,
        "Batch": job.batch,
        "Progress": " of ".join(f"{n:,.15g}" for n in done_and_total),
        "Error": job.error,
    }
    output.fields({label: value for label, value in facts.items() if value})
    if job.arguments is not None or job.corrupt_payload is not None:
        title = "Corrupt payload" if job.arguments is None else "Arguments"
        output.section(title, arguments(job, 2))
    if job.result is not None:
        output.section("Result", dumps(job.result, indent=2, ensure_ascii=False))
    if job.steps:
        output.say()
        output.table(("Step", "Kind", "State", "At", "Value"), map(_step_row, job.steps))
    if job.attempts:
        output.say()
        titles = ("Attempt", "Started", "Seconds", "Worker", "Outcome", "Error")
        output.table(titles, map(_attempt_row, job.attempts), right=["Attempt", "Seconds"])
    if job.traceback:
        output.section("Traceback", job.traceback)


def _state(job: JobInfo) -> str:
    if job.cancelling:
        stop = f" `queuekit cancel --terminate {job.id}` stops it now." * (job.state == "running")
        return f"{job.state}, and being cancelled.{stop}"
    if job.state == "cancelled" and job.ran_to_end is not None:
        ran = "did not run to its end" if job.attempts else "never started"
        return f"cancelled (its handler {'ran to its end' if job.ran_to_end else ran})"
    return job.state


def _step_row(step: StepInfo) -> list[str]:
    if step.state == "waiting":
        detail = f"until {moment(step.until)}" if step.until else step.job or ""
    else:
        detail = step.error or ("" if step.value is None else dumps(step.value, ensure_ascii=False))
    cut = detail if len(detail) <= _LONGEST_VALUE else f"{detail[:_LONGEST_VALUE]}..."
    return [step.name, step.kind, step.state, moment(step.at), cut]


def _attempt_row(attempt: AttemptInfo) -> list[str]:
    started = moment(attempt.started) if attempt.started else "-"
    seconds = "-" if attempt.seconds is None else f"{attempt.seconds:,.3f}"
    worker = attempt.worker or "-"
    return [str(attempt.number), started, seconds, worker, attempt.outcome, attempt.error]


def _show_batch(batch: batches.BatchDetails, json: bool) -> None:
    if json:
        output.as_json(batch)
        return
    ended = f"{batch.succeeded:,} succeeded, {batch.failed:,} failed, {batch.cancelled:,} cancelled"
    members = f"{batch.total:,} ({ended}, {batch.pending:,} pending)"
    facts = {
        "Batch": batch.id,
        "Jobs": ", ".join(batch.names),
        "State": batch.state + ", and being cancelled" * batch.cancelling,
        "Dispatched": batch.dispatched_at and moment(batch.dispatched_at),
        "Members": members,
        "Error": batch.error,
    }
    output.fields({label: value for label, value in facts.items() if value})
