"""`queuekit pause`, `resume` and `restart`."""

from typing import Annotated

import typer

from queuekit.admin import steering
from queuekit.admin.browsing import holds_jobs
from queuekit.admin.overview import active_queues
from queuekit.cli import output, typed
from queuekit.cli.connecting import open_store
from queuekit.cli.options import ConnectionOption
from queuekit.errors import QueueError, typo_hint
from queuekit.liveness.heartbeats import live_workers
from queuekit.text import plural

_Queue = Annotated[str, typer.Argument(metavar="QUEUE", help="The queue.")]


def pause(queue: _Queue, connection: ConnectionOption = None) -> None:
    """Stop workers from taking a queue's jobs."""
    queue, store = typed.queue(queue), open_store(connection)
    known = active_queues(store)
    steering.pause(store, queue)
    output.say(f"Paused {queue}. Running jobs finish; `queuekit resume {queue}` starts it again.")
    if queue not in known and not holds_jobs(store, queue):
        output.note(f"No job is in a queue named {queue!r} yet.{typo_hint(queue, known)}")


def resume(queue: _Queue, connection: ConnectionOption = None) -> None:
    """Let workers take a paused queue's jobs again."""
    queue, store = typed.queue(queue), open_store(connection)
    if steering.resume(store, queue):
        output.say(f"Resumed {queue}.")
    elif hint := typo_hint(queue, store.survey().paused):
        raise QueueError(f"No queue named {queue!r} is paused.{hint}")
    else:
        output.say(f"{queue} was not paused. `queuekit stats` shows which queues are.")


def restart(connection: ConnectionOption = None) -> None:
    """Make workers load the current code.

    Running jobs finish first, however long they take.
    """
    store = open_store(connection)
    steering.restart(store)
    if workers := len(live_workers(store)):
        output.say(f"Told {plural(workers, 'worker')} to restart. Running jobs finish first.")
    else:
        output.say("No worker is running. One that starts now loads the current code.")
