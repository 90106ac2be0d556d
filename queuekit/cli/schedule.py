"""`queuekit schedule`."""

from datetime import datetime
from typing import Annotated, cast, get_args

import typer

from queuekit.admin import schedules
from queuekit.admin.schedules import Action, Schedule
from queuekit.cli import output
from queuekit.cli.connecting import load_jobs
from queuekit.cli.options import ConnectionOption, ImportOption, JsonOption
from queuekit.errors import QueueError, suggestion
from queuekit.jobs.handler import handlers
from queuekit.settings.connections import configuration
from queuekit.text import interval

_ACTIONS: tuple[Action, ...] = get_args(Action)
_DONE = {
    "pause": "Paused the schedule {}. Its jobs that are already dispatched still run.",
    "resume": "Resumed the schedule {}, from its next tick.",
    "remove": "Removed the schedule {}.",
}


def schedule(
    action: Annotated[
        str | None,
        typer.Argument(
            metavar="[ACTION]", help="pause, resume, run or remove.", show_default=False
        ),
    ] = None,
    id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="An id from this list.", show_default=False),
    ] = None,
    runs: Annotated[
        int, typer.Option("--next", min=1, max=1000, metavar="N", help="Runs to show of each.")
    ] = 3,
    imports: ImportOption = None,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """List the schedules and their next runs, or pause, resume, run or remove one."""
    action = (action or "list").strip().lower()
    if action not in (*_ACTIONS, "list"):
        raise QueueError(
            f"{action!r} is not an action: give pause, resume, run or remove, and then an id."
            + suggestion(action, _ACTIONS)
        )
    if (action == "list") != (id is None):
        raise QueueError("Give an action and a schedule's id, or neither to list them all.")
    load_jobs(imports)
    if id is None:
        _list(connection, runs, json)
    else:
        _act(cast(Action, action), id.strip(), connection, json)


def _list(connection: str | None, runs: int, json: bool) -> None:
    if connection:
        found = schedules.schedules(connection=connection, runs=runs)
    else:
        found = schedules.everywhere(runs)
    if json:
        output.as_json_list(found)
    elif found:
        rows = [row for each in found for row in _rows(each)]
        output.table(("ID", "Job", "Queue", "When", "Zone", "Last tick", "Next runs"), rows)
    else:
        where = f" on {connection}" if connection else ""
        output.say(
            f"No job{where} has a schedule. Give one @job(cron='0 9 * * *'), or call "
            "queuekit.schedule()."
        )
    ids_by_error: dict[str, list[str]] = {}
    for each in found:
        if each.error:
            ids_by_error.setdefault(each.error, []).append(each.id)
    for error, (first, *others) in ids_by_error.items():
        output.note(f"Error: {first}{f' and {len(others):,} more' if others else ''}: {error}")
    if ids_by_error:
        raise typer.Exit(1)


def _act(action: Action, id: str, connection: str | None, json: bool) -> None:
    if not connection and id in handlers and handlers[id].spec.is_scheduled:
        connection = handlers[id].spec.target.connection
    handle = schedules.act(configuration().connection(connection), action, id)
    if json:
        output.as_json({"schedule": id, "action": action, "job": handle.id if handle else None})
    elif handle is None:
        output.say(_DONE[action].format(id))
    elif handle.duplicate:
        output.say(f"{handle.name} is already queued as {handle.id}, which holds its unique key.")
    else:
        output.say(f"Dispatched {handle.name} as {handle.id}.")


def _rows(schedule: Schedule) -> list[list[str]]:
    """Return a row for each of a schedule's next runs."""
    last = (
        _shown(schedule.last_tick) if schedule.last_tick else "unknown" if schedule.error else "-"
    )
    when = schedule.cron or (f"every {interval(schedule.every)}" if schedule.every else "-")
    facts = [schedule.id, schedule.name, schedule.queue, when, schedule.timezone, last]
    blanks = [""] * len(facts)
    upcoming = [_shown(at) for at in schedule.next_runs]
    first, *later = upcoming or ["paused" if schedule.paused else "never"]
    return [[*facts, first], *([*blanks, at] for at in later)]


def _shown(moment: datetime) -> str:
    return moment.strftime(f"%a %Y-%m-%d %H:%M{':%S' if moment.second else ''} %Z")
