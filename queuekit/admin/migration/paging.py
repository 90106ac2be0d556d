"""Reads and writes any number of jobs and records, a bounded amount in each call."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from queuekit.contracts import (
    BATCH_JOBS,
    Backend,
    Envelope,
    Filter,
    Record,
    Result,
    Settlement,
    State,
    StoredJob,
    Write,
)
from queuekit.contracts.batching import batches, by_queue, chunks, pages, sized

_FOUND_AT_ONCE = 50
"""Headers are always read whole, and those of format 1 can hold a whole workflow."""


def jobs(store: Backend, queue: str, states: Iterable[State]) -> Iterator[list[StoredJob]]:
    for state in states:
        yield from pages(partial(store.scan, queue, state, Filter(), BATCH_JOBS))


def records(store: Backend, kind: str) -> Iterator[dict[str, Record]]:
    return map(dict, pages(partial(store.scan_records, kind)))


def find(store: Backend, ids: Sequence[str]) -> Iterator[list[StoredJob]]:
    """Each job whose payload is not small comes on a page of its own."""
    for start in range(0, len(ids), _FOUND_AT_ONCE):
        found = store.find(ids[start : start + _FOUND_AT_ONCE], small=True)
        yield [job for job in found if job.payload]
        for id in {job.id for job in found if not job.payload}:
            yield store.find([id])


def push(store: Backend, envelopes: Iterable[Envelope]) -> None:
    """A settlement is used because a store that is full still takes one."""
    for queue, own in by_queue(envelopes).items():
        for some in batches(own):
            store.settle(Settlement(queue, jobs=some))


def keep(store: Backend, queue: str, results: Sequence[Result]) -> None:
    for some in sized(results, [len(each.value) for each in results]):
        store.settle(Settlement(queue, results=some))


def delete_records(store: Backend, kind: str, keys: Iterable[str]) -> None:
    for some in chunks(list(keys)):
        store.write_records([Write(kind, key, b"", 0) for key in some])


def delete_kind(store: Backend, kind: str) -> None:
    for page in records(store, kind):
        delete_records(store, kind, page)
