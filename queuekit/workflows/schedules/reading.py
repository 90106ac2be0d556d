"""Reads the entries as they will be once a worker has applied the changes that are stored.

A change passes from a job to a signal to the entry, and is looked for in that order, so none is
missed on its way.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import msgspec

from queuekit.contracts import BATCH_JOBS, Backend, Filter, State, StoredJob, uniqueness
from queuekit.contracts.batching import chunks, pages
from queuekit.contracts.queues import SCHEDULES
from queuekit.lifecycle import previous
from queuekit.workflows.schedules import changes
from queuekit.workflows.schedules.changes import CHANGE, CHANGES, Arrived, read_arrived
from queuekit.workflows.schedules.entry import Entry, entry_id, read_entry

_AWAKE: tuple[State, ...] = "ready", "running", "ready"
"""A job can go back from the second of these to the first."""


def entries(store: Backend) -> list[Entry]:
    pending = _pending(store, Filter(CHANGE))
    awake = list({job.id for job in _scan(store, SCHEDULES, _AWAKE, Filter())})
    return _with_changes(store, pending, awake, partial(stored, store))


def entry(store: Backend, id: str) -> Entry | None:
    pending = _pending(store, Filter(CHANGE, (id.encode(),)))
    found = _with_changes(store, pending, [entry_id(id)], partial(stored, store, [id]))
    return next((each for each in found if each.id == id), None)


def stored(store: Backend, ids: Sequence[str] | None = None) -> dict[str, Entry]:
    """All or some entries as they are stored, by the ids of their jobs.

    One that ticks during a scan can pass behind its cursor, so all are scanned twice.
    """
    if ids is None:
        jobs = _scan(store, SCHEDULES, ("waiting", *_AWAKE, "waiting"), Filter())
    else:
        jobs = chain.from_iterable(store.find(some) for some in chunks([*map(entry_id, ids)]))
    return {id: _read(job) for id, job in {job.id: job for job in jobs}.items()}


def _with_changes(
    store: Backend, pending: list[Arrived], awake: list[str], read: partial[dict[str, Entry]]
) -> list[Entry]:
    for some in chunks(awake):
        for signal in previous.stored_signals(store, SCHEDULES, some):
            with suppress(msgspec.DecodeError):
                pending.append(read_arrived(signal.value))
    found, by_id = read(), defaultdict(list)
    for each in pending:
        by_id[each.change.id].append(each)
    for id, own in by_id.items():
        changes.apply(found.setdefault(entry_id(id), Entry(id)), own)
    return list(found.values())


def _pending(store: Backend, only: Filter) -> list[Arrived]:
    found = {}
    for job in _scan(store, CHANGES, _AWAKE, only):
        # A running job's `at` is the end of its lease, so its own stamp stands in for its arrival.
        at = job.at if job.state == "ready" else uniqueness.dispatched_at(job.key) / 1e6
        with suppress(msgspec.DecodeError):
            if job.name == CHANGE and job.id not in found:
                found[job.id] = Arrived.of(job.payload, job.key, at)
    return list(found.values())


def _scan(store: Backend, queue: str, states: Sequence[State], only: Filter) -> Iterator[StoredJob]:
    for state in states:
        yield from chain.from_iterable(pages(partial(store.scan, queue, state, only, BATCH_JOBS)))


def _read(job: StoredJob) -> Entry:
    try:
        return read_entry(job.payload)
    except msgspec.DecodeError as error:
        return Entry(job.id, error=f"It is corrupt, so schedule it again: {error}")
