"""`queuekit schedule`."""

import sys
import time
from contextlib import redirect_stdout
from datetime import datetime
from typing import Annotated

import typer

from queuekit.cli import output
from queuekit.cli.options import ConnectionOption, JsonOption
from queuekit.jobs.handler import handlers


def schedule(
    runs: Annotated[
        int, typer.Option("--next", min=1, max=1000, metavar="N", help="Runs to show of each.")
    ] = 3,
    imports: Annotated[
        list[str] | None, typer.Option("--import", metavar="MODULE", help="Where the jobs are.")
    ] = None,
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """List the cron jobs and their next runs."""
    from queuekit import application
    from queuekit.operations.schedules import schedules

    with redirect_stdout(sys.stderr):
        application.load(imports or ())
    found = schedules([each.spec for each in handlers.values()], time.time(), runs, connection)
    if json:
        output.as_json_list(found)
    elif found:
        rows = []
        for each in found:
            first, *later = [_shown(at) for at in each.next_runs] or ["never"]
            last = "unknown" if each.error else _shown(each.last_tick) if each.last_tick else "-"
            rows.append([each.name, each.queue, each.cron, each.timezone, last, first])
            rows += [[*[""] * 5, at] for at in later]
        output.table(("Job", "Queue", "Cron", "Zone", "Last tick", "Next runs"), rows)
    else:
        where = f" on {connection}" if connection else ""
        output.say(f"No job{where} has a schedule. Give one @job(cron='0 9 * * *').")
    if errors := dict.fromkeys(each.error for each in found if each.error):
        for error in errors:
            output.note(f"Error: {error}")
        raise typer.Exit(1)


def _shown(moment: datetime) -> str:
    return moment.strftime(f"%a %Y-%m-%d %H:%M{':%S' if moment.second else ''} %Z")
