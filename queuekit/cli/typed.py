"""Ids and queue names as people type and paste them."""

import re
from collections.abc import Sequence

from queuekit.cli import output
from queuekit.contracts import Backend
from queuekit.errors import QueueError, slip
from queuekit.jobs.options import queue_name
from queuekit.operations.browsing import holds_jobs
from queuekit.operations.overview import active_queues, overview


def ids(typed: Sequence[str]) -> list[str]:
    words = re.findall(r"""[^\s,"'`\ufeff\u200b]+""", " ".join(typed))
    if not words:
        raise QueueError("The job's id is empty. `queuekit jobs` lists the ids.")
    hexadecimal = re.compile("[0-9A-Fa-f]{32}")
    return list(dict.fromkeys(w.lower() if hexadecimal.fullmatch(w) else w for w in words))


def no_such_job(id: str, store: Backend) -> str:
    missing = f"There is no job {id[:70]!r} in {store.address}."
    if not re.fullmatch("[0-9a-f]{32}", id):
        return f"{missing} Give the whole id, of 32 characters, as `queuekit jobs` lists it."
    return f"{missing} A job that succeeded is deleted; `queuekit jobs` lists the others."


def queue(typed: str) -> str:
    try:
        return queue_name(typed.strip().strip("\"'"))
    except ValueError as rule:
        raise QueueError(f"The queue name {typed[:100]!r} {rule}.") from None


def stored_queue(store: Backend, typed: str) -> str:
    """A store forgets a queue once it is empty, so only a likely slip is an error."""
    name = queue(typed)
    if name in active_queues(store) or holds_jobs(store, name):
        return name
    # Only a count finds the queues that hold nothing but failed jobs.
    if hint := slip(name, overview(store, store.counts()).queues):
        raise QueueError(f"No job is in a queue named {name!r}.{hint}")
    output.note(f"No job is in a queue named {name!r}. `queuekit stats` lists the queues.")
    return name


def queue_filter(store: Backend, typed: str | None) -> str | None:
    return None if typed is None else stored_queue(store, typed)
