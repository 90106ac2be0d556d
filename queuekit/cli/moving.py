"""`queuekit move`."""

from typing import Annotated

import typer

from queuekit.cli import output, typed
from queuekit.cli.connecting import open_store
from queuekit.cli.interaction import progress
from queuekit.cli.options import QueueOption
from queuekit.operations.browsing import STATES, runs, total
from queuekit.relay import moving
from queuekit.text import plural


def move(
    to: Annotated[str, typer.Option("--to", metavar="NAME", help="The connection to fill.")],
    from_: Annotated[
        str | None,
        typer.Option(
            "--from", "--connection", metavar="NAME", help="The one to empty, if not the default."
        ),
    ] = None,
    queue: QueueOption = None,
) -> None:
    """Move waiting, delayed and failed jobs to another connection."""
    source, destination = open_store(from_), open_store(to)
    queue = typed.queue_filter(source, queue)
    with progress("Moving") as report:
        moved = moving.move(source, destination, queue, report)
    output.say(f"Moved {plural(moved, 'job')} from {source.address} to {destination.address}.")
    if left := total(runs(source, queue, STATES)):
        output.say(
            f"Left behind, because running or just dispatched: {plural(left, 'job')}. "
            "Run this again once nothing uses the old store."
        )
