"""Ids and names as people type and paste them."""

import re
from collections.abc import Sequence

from queuekit.admin.browsing import as_stored, holds_jobs, is_generated_id
from queuekit.admin.overview import active_queues, overview
from queuekit.cli import output
from queuekit.contracts import Backend
from queuekit.errors import QueueError, slip
from queuekit.jobs.options import queue_name


def unquoted(typed: str) -> str:
    return typed.strip().strip("\"'")


def one_id(typed: str) -> str:
    """Several stay together, so that they find nothing and the error quotes them."""
    return " ".join(ids([typed]))


def ids(typed: Sequence[str]) -> list[str]:
    words = re.findall(r"""[^\s,"'`\ufeff\u200b]+""", " ".join(typed))
    if not words:
        raise QueueError("The job's id is empty. `queuekit jobs` lists the ids.")
    return list(dict.fromkeys(map(as_stored, words)))


def no_such_job(id: str, store: Backend) -> str:
    missing = f"There is no job {id[:70]!r} in {store.address}."
    if not is_generated_id(id):
        return f"{missing} Give the whole id, of 32 characters, as `queuekit jobs` lists it."
    return f"{missing} A job that succeeded is deleted; `queuekit jobs` lists the others."


def queue(typed: str) -> str:
    try:
        return queue_name(unquoted(typed))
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
