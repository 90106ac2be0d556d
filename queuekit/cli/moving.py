"""`queuekit move`."""

from typing import Annotated

import typer

from queuekit.admin import moving
from queuekit.admin.counting import in_any_state
from queuekit.cli import output, typed
from queuekit.cli.connecting import connect
from queuekit.cli.interaction import progress
from queuekit.cli.options import QueueOption
from queuekit.contracts.queues import is_side_queue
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
    """Move idle jobs, with schedules, results and history, to another connection."""
    # `open_store` would repeat its first count, and what is left behind needs a new one.
    source, destination = connect(from_).backend, connect(to).backend
    queue = typed.queue_filter(source, queue)
    with progress("Moving") as report:
        moved = moving.move(source, destination, queue, report)
    output.say(f"Moved {plural(moved, 'job')} from {source.address} to {destination.address}.")
    left = {name: in_any_state(counts) for name, counts in moving.jobs_in(source, queue).items()}
    if own := sum(count for name, count in left.items() if not is_side_queue(name)):
        causes = (
            "running, just dispatched or in a workflow" if queue else "running or just dispatched"
        )
        output.say(f"Left behind, because {causes}: {plural(own, 'job')}.")
    if side := sum(left.values()) - own:
        output.say(f"Batches and follow-ups left behind: {side:,}.")
    if left and queue:
        output.say(
            "A workflow can span queues, so --queue moves none. Keep a worker on the old store "
            "until they have finished, or run this without --queue."
        )
    elif left:
        output.say("Let the old workers finish, and run this again until nothing is left behind.")
        output.say("An ordered group stays whole until those workers have stopped.")
