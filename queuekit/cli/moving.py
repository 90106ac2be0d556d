"""`queuekit move`."""

from typing import Annotated

import typer

from queuekit.admin import moving
from queuekit.admin.counting import counts_of, in_any_state
from queuekit.cli import output, typed
from queuekit.cli.connecting import connect
from queuekit.cli.interaction import progress
from queuekit.cli.options import QueueOption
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
    # Not `open_store`: what is left behind takes a count of its own, after the move.
    source, destination = connect(from_).backend, connect(to).backend
    queue = typed.queue_filter(source, queue)
    with progress("Moving") as report:
        moved = moving.move(source, destination, queue, report)
    output.say(f"Moved {plural(moved, 'job')} from {source.address} to {destination.address}.")
    if left := sum(map(in_any_state, counts_of(source, queue).values())):
        output.say(
            f"Left behind, because running or just dispatched: {plural(left, 'job')}. "
            "Run this again once nothing uses the old store."
        )
