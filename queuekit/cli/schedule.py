"""`queuekit schedule`."""

import time
from datetime import datetime
from typing import Annotated

import typer

from queuekit.admin.schedules import Schedule, schedules
from queuekit.cli import output
from queuekit.cli.connecting import load_jobs
from queuekit.cli.options import ConnectionOption, ImportOption, JsonOption
from queuekit.jobs.handler import handlers


def schedule(
    runs: Annotated[
        int, typer.Option("--next", min=1, max=1000, metavar="N", help="Runs to show of each.")
    ] = 3,
    imports: ImportOption = None,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """List the cron jobs and their next runs."""
    load_jobs(imports)
    found = schedules([each.spec for each in handlers.values()], time.time(), runs, connection)
    if json:
        output.as_json_list(found)
    elif found:
        rows = [row for each in found for row in _rows(each)]
        output.table(("Job", "Queue", "Cron", "Zone", "Last tick", "Next runs"), rows)
    else:
        where = f" on {connection}" if connection else ""
        output.say(f"No job{where} has a schedule. Give one @job(cron='0 9 * * *').")
    if errors := dict.fromkeys(each.error for each in found if each.error):
        for error in errors:
            output.note(f"Error: {error}")
        raise typer.Exit(1)


def _rows(schedule: Schedule) -> list[list[str]]:
    """Return a row for each of a schedule's next runs."""
    if schedule.error:
        last = "unknown"
    else:
        last = _shown(schedule.last_tick) if schedule.last_tick else "-"
    facts = [schedule.name, schedule.queue, schedule.cron, schedule.timezone, last]
    blanks = [""] * len(facts)
    first, *later = [_shown(at) for at in schedule.next_runs] or ["never"]
    return [[*facts, first], *([*blanks, at] for at in later)]


def _shown(moment: datetime) -> str:
    return moment.strftime(f"%a %Y-%m-%d %H:%M{':%S' if moment.second else ''} %Z")
