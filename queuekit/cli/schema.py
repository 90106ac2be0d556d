"""`queuekit migrate`."""

from typing import Annotated

import typer

from queuekit.admin.migration.run import Report
from queuekit.cli import output
from queuekit.cli.connecting import connect
from queuekit.cli.interaction import progress
from queuekit.cli.options import ConnectionOption
from queuekit.contracts import FORMAT
from queuekit.text import plural


def migrate(
    sql: Annotated[
        bool, typer.Option("--sql", help="Print the statements for an empty store, and run none.")
    ] = False,
    connection: ConnectionOption = None,
) -> None:
    """Create the store's tables, or upgrade a store that an earlier release has written."""
    chosen = connect(connection)
    if sql:
        if script := chosen.backend.migration_script():
            print(script)
        else:
            output.note(f"{chosen.backend.address} needs no SQL.")
        return
    from queuekit.admin.migration import upgrade  # Other commands should not pay for this.

    with progress("Migrating") as report_progress:
        reports = upgrade.migrate(chosen, report_progress)
    for report in reports:
        _describe(report)
    if any(report.errors for report in reports):
        raise typer.Exit(1)


def _describe(report: Report) -> None:
    if report.was_format_1:
        output.say(f"Migrated {report.address} to format {FORMAT}.")
    elif not (report.left or report.errors):
        output.say(f"{report.address} is up to date.")
    if report.converted:
        things = (
            plural(count, noun, noun + "es" if noun.endswith("batch") else "")
            for noun, count in sorted(report.converted.items())
        )
        output.say(f"Converted {', '.join(things)}.")
    for warning in report.warnings:
        output.note(f"Warning: {warning}")
    if report.left:
        output.note(
            f"Warning: {plural(report.left, 'job')} in {report.address} cannot be converted yet, "
            "because a batch is still being dispatched or a worker holds them. Run this again."
        )
    for error in report.errors:
        output.note(f"Error: {error}")
