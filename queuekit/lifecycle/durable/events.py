"""Keeps events, and delivers them to the jobs that wait for them.

An event is dispatched as a job, so that it can join a transaction. A worker keeps it as a result,
and then reads the records of the jobs that listen for it. A listener writes its record, and then
reads the result. Each side writes before it reads, so at least one of them sees the other.
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from queuekit.contracts import (
    BATCH_JOBS,
    Attempts,
    Backend,
    Envelope,
    Filter,
    Outcome,
    Reserved,
    Result,
    Settlement,
    Write,
)
from queuekit.contracts.batching import by_queue, chunks, pages, sized
from queuekit.contracts.queues import EVENTS, side_queue
from queuekit.ids import derived_id, new_id, time_of
from queuekit.lifecycle import refusals, results
from queuekit.lifecycle.durable import saved
from queuekit.lifecycle.durable.saved import Saved
from queuekit.lifecycle.results import Kept, Value

log = logging.getLogger("queuekit")

EVENT = "@event"
"""The name of the job that carries an event, and the name in the result that keeps it."""
_UNDELIVERED = side_queue(EVENTS)
_PAST_DEADLINE = 60.0
"""Seconds for which a listener's record outlasts its timeout, to allow for clocks that differ."""
_READ_AT_ONCE = 100


class Emitted(Struct, array_like=True):
    event: Saved
    keep: float

    def as_job(self) -> Envelope:
        return Envelope(new_id(), _UNDELIVERED, EVENT, msgspec.msgpack.encode(self))


class Listener(Struct, array_like=True, gc=False):
    queue: str
    id: str
    name: str
    """The name of the event."""
    is_ordered: bool = False
    seconds: float | None = None
    """The seconds until its timeout. None means no timeout, and 0 that the timeout has passed."""


_read_emitted = msgspec.msgpack.Decoder(Emitted).decode
_read_listener = msgspec.msgpack.Decoder(Listener).decode


def listen(store: Backend, listeners: Sequence[Listener]) -> dict[str, Saved]:
    """Return by name those of the events that have come, and register the others' listeners."""
    found = read(store, {each.name for each in listeners})
    waiting = [each for each in listeners if each.seconds != 0 and each.name not in found]
    _write_records(store, waiting, keep=True)
    found |= read(store, {each.name for each in waiting})
    # The caller may have lost its lease, and the record be one on which a newer run relies.
    wake(store, waiting, found)
    stop_listening(store, [each for each in waiting if each.name in found])
    return found


def stop_listening(store: Backend, listeners: Sequence[Listener]) -> None:
    _write_records(store, listeners, keep=False)


def read(store: Backend, names: Collection[str]) -> dict[str, Saved]:
    ids = list(map(_result_id, names))
    some = (ids[start : start + _READ_AT_ONCE] for start in range(0, len(ids), _READ_AT_ONCE))
    found = (event_in(kept.value) for each in some for kept in store.read_results(each, EVENTS))
    return {event.name: event for event in found if event}


def event_in(result: bytes) -> Saved | None:
    try:
        return saved.decode(kept.value.json) if (kept := results.decode(result)) else None
    except msgspec.DecodeError as error:
        log.error("A kept event cannot be read, so no job gets it: %s", error)
        return None


def oldest_undelivered(store: Backend) -> float:
    """When the first of the events that no worker has yet kept was emitted, or infinity."""
    ready = store.browse(_UNDELIVERED, "ready", 0, 1)
    running = store.scan(_UNDELIVERED, "running", Filter(), BATCH_JOBS).items
    return min((time_of(job.id) or 0 for job in (*ready, *running)), default=float("inf"))


def run(store: Backend, jobs: Sequence[Reserved]) -> tuple[list[Outcome], set[str]]:
    """Keep and deliver the events in these jobs. It can be repeated.

    Returns the outcomes of those that cannot be kept, and the queues in which a job was woken.
    """
    emitted, failed = [], []
    for job in jobs:
        try:
            emitted.append((job, _read_emitted(job.payload)))
        except msgspec.DecodeError as error:
            log.error("The event %s cannot be read: %s", job.id, error)
            failed.append(Outcome(job, "fail", Attempts(error=f"Corrupt event: {error}")))
    first: dict[str, Saved] = {}
    for some in sized(emitted, [len(job.payload) for job, _ in emitted]):
        refused = refusals.isolate(lambda few: _keep(store, [e for _, e in few], first), some)
        failed += (refusals.failure(job, error) for (job, _), error in refused)
    for event in (each.event for _, each in emitted):
        if event.name in first and event.value != first[event.name].value:
            text = "The event %r was emitted again with another value. Its first value stays."
            log.warning(text, event.name)
    return failed, {queue for event in first.values() for queue in deliver(store, event)}


def deliver(store: Backend, event: Saved) -> set[str]:
    """Wake the jobs that listen for a kept event, and return their queues."""
    queues: set[str] = set()
    for page in pages(partial(store.scan_records, _record_kind(event.name))):
        listeners = [_read_listener(record.value) for _, record in page]
        wake(store, listeners, {event.name: event})
        stop_listening(store, listeners)
        queues.update(each.queue for each in listeners)
    return queues


def wake(store: Backend, listeners: Iterable[Listener], found: dict[str, Saved]) -> None:
    """Send each listener its event, if that is among those found."""
    listeners = [each for each in listeners if each.name in found]
    signals = [saved.arrival(each.queue, each.id, found[each.name]) for each in listeners]
    for some in sized(signals, [len(each.value) for each in signals]):
        store.signal(some)
    for queue, own in by_queue(each for each in listeners if each.is_ordered).items():
        for ids in chunks([each.id for each in own]):  # See `waiting`.
            store.end_delay(queue, ids)


def _keep(store: Backend, emitted: Sequence[Emitted], first: dict[str, Saved]) -> None:
    """Store the events that are new, and add the first value of each name to `first`."""
    new = {_result_id(e.event.name): e for e in reversed(emitted) if e.event.name not in first}
    while new:
        kept = [_as_result(id, each) for id, each in new.items()]
        if not (taken := store.settle(Settlement(EVENTS, results=kept)).taken):
            break
        known = read(store, [new[id].event.name for id in taken])
        for event in (new.pop(id).event for id in taken):
            first[event.name] = known.get(event.name, event)  # It may just have expired.
    first |= {each.event.name: each.event for each in new.values()}


def _as_result(id: str, emitted: Emitted) -> Result:
    kept = Kept(EVENT, EVENTS, "succeeded", Value(saved.encode(emitted.event)))
    return Result(id, msgspec.msgpack.encode(kept), emitted.keep, exclusive=True)


def _write_records(store: Backend, listeners: Sequence[Listener], *, keep: bool) -> None:
    writes = {}
    for each in listeners:
        seconds = None if each.seconds is None else each.seconds + _PAST_DEADLINE
        value = msgspec.msgpack.encode(each)
        write = Write(_record_kind(each.name), each.id, value, seconds if keep else 0)
        writes[each.name, each.id] = write
    for some in chunks(list(writes.values())):
        store.write_records(some)


def _result_id(name: str) -> str:
    return derived_id(EVENT, name)


def _record_kind(name: str) -> str:
    return f"listener:{_result_id(name)}"
