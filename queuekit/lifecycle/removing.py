"""Takes waiting jobs out of a store, and tells their batches and handles."""

import secrets
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from queuekit.contracts import Backend, State, StoredJob, Write
from queuekit.contracts.presence import SIGNAL
from queuekit.contracts.spec import read_headers
from queuekit.lifecycle import once, results
from queuekit.lifecycle.concluding import Ending, conclude
from queuekit.lifecycle.results import Result

REMOVAL = "removal:"
"""With a random name, the key of the signal that a removal is under way."""
_KIND = "removal"


def withdraw(store: Backend, jobs: Sequence[StoredJob]) -> set[str]:
    """Up to a batch of jobs. Returns the ids of those that had not been reserved meanwhile.

    Here the delete must come first. So the intent is recorded, for a worker to finish.
    """
    endings = [
        Ending(job.id, headers, Result(job.name, job.queue, "cancelled"))
        for job in jobs
        if job.headers and (headers := read_headers(job.headers)).followed
    ]
    name = REMOVAL + secrets.token_hex(8)
    if endings:
        intent = msgspec.msgpack.encode(endings)
        store.write_records([Write(_KIND, name, intent, None), Write(SIGNAL, name, b"", None)])
    places: dict[tuple[str, State], list[str]] = defaultdict(list)
    for job in jobs:
        places[job.queue, job.state].append(job.id)
    removed = set().union(*(store.remove(*place, ids) for place, ids in places.items()))
    if endings:
        _finish(store, name, [ending for ending in endings if ending.id in removed])
    return removed


def finish_abandoned(store: Backend, name: str) -> None:
    """A job that is gone was removed, unless it has left a mark, a result or its count."""
    endings: list[Ending] = []
    for record in store.read_records(_KIND, [name]).values():
        endings = msgspec.msgpack.decode(record.value, type=list[Ending])
    ids = [ending.id for ending in endings]
    accounted = {job.id for job in store.find(ids)} | results.read(store, ids).keys()
    accounted |= once.repeats(store, ids)
    _finish(store, name, [ending for ending in endings if ending.id not in accounted])


def _finish(store: Backend, name: str, endings: list[Ending]) -> None:
    conclude(store, endings)
    store.write_records([Write(_KIND, name, b"", 0), Write(SIGNAL, name, b"", 0)])
