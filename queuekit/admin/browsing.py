"""Finds stored jobs by id, and tells how many a queue has in each state."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from queuekit.admin.counting import counts_of
from queuekit.contracts import Inspection, State, StoredJob
from queuekit.contracts.batching import chunks

STATES: tuple[State, ...] = ("waiting", "delayed", "ready", "running", "failed")


class JobRange(NamedTuple):
    """The first `size` jobs of one queue in one state."""

    queue: str
    state: State
    size: int


def holds_jobs(store: Inspection, queue: str, states: Sequence[State] = STATES) -> bool:
    return any(store.browse(queue, state, 0, 1) for state in states)


def ranges(store: Inspection, queue: str | None, states: Sequence[State]) -> list[JobRange]:
    if queue and not holds_jobs(store, queue, states):  # This check is cheaper than a count.
        return []
    counts = counts_of(store, queue)
    found = (
        JobRange(name, state, getattr(counts[name], state)) for state in states for name in counts
    )
    return [each for each in found if each.size]


def total(ranges: Iterable[JobRange]) -> int:
    return sum(each.size for each in ranges)


def is_id(text: str) -> bool:
    return bool(re.fullmatch("[A-Za-z0-9]{1,64}", text))


def is_generated_id(text: str) -> bool:
    """Whether it is shaped like the ids that a dispatch makes, in either case."""
    return bool(re.fullmatch("[0-9A-Fa-f]{32}", text))


def as_stored(id: str) -> str:
    """Return the id as it is stored, which for a generated id is in lower case."""
    return id.lower() if is_generated_id(id) else id


def find(store: Inspection, ids: Sequence[str]) -> Iterator[StoredJob]:
    """Yield the stored jobs with these ids, with their payloads only if those are small.

    Text that cannot be an id finds nothing.
    """
    possible = [id for id in dict.fromkeys(ids) if is_id(id)]
    for some in chunks(possible):
        yield from store.find(some, small=True)
