"""Hands a store's schedules over to another, so that each tick is made in just one of them.

The source stops ticking first. Only then are its entries read, with their last ticks, and sent to
the destination. Each step can be repeated.
"""

import logging
import time
from collections.abc import Iterable

from queuekit.contracts import Backend, Write
from queuekit.contracts.batching import batches
from queuekit.errors import QueueError
from queuekit.lifecycle.settler import Settler
from queuekit.liveness.heartbeats import live_workers
from queuekit.settings.connections import configuration
from queuekit.text import plural
from queuekit.workflows.schedules import reading, ticks
from queuekit.workflows.schedules.changes import (
    CHECKPOINT,
    Change,
    MoveIn,
    MoveOut,
    as_job,
)
from queuekit.workflows.schedules.entry import Entry, Fleet

log = logging.getLogger("queuekit")


def hand_over(source: Backend, destination: Backend) -> None:
    for key, record in source.read_records(CHECKPOINT).items():
        destination.write_records([Write(CHECKPOINT, key, record.value, None, None)])
    moving = [entry for entry in reading.entries(source) if not _is_tied_to_its_store(entry)]
    stopping = [
        entry.id for entry in moving if not entry.moved_to and (entry.own or entry.declared)
    ]
    _change(source, (MoveOut(id, destination.address) for id in stopping))
    deadline = time.monotonic() + 2 * configuration().connection_of(source).lease
    while not all(entry.moved_to for entry in _applied(source, stopping)):
        if time.monotonic() > deadline:
            raise QueueError(f"The schedules in {source.address} do not stop. Run the move again.")
        time.sleep(0.05)  # A worker of the source holds some of them.
    stopped = _applied(source, [entry.id for entry in moving]) if moving else []
    _change(destination, (MoveIn(entry.id, entry) for entry in stopped))
    delivered = [entry for entry in stopped if entry.version.stamp]
    _change(source, (MoveOut(entry.id, destination.address, entry.version) for entry in delivered))
    _applied(source, [])
    if stopping:
        count = plural(len(stopping), "schedule")
        log.warning("From now on, only workers on %s tick %s.", destination.address, count)


def _is_tied_to_its_store(entry: Entry) -> bool:
    """A job that names its connection goes on ticking there."""
    return not entry.own and any(each.definition.target.connection for each in entry.declared[-1:])


def _change(store: Backend, changes: Iterable[Change]) -> None:
    for some in batches(list(map(as_job, changes))):
        store.push(some)


def _applied(store: Backend, ids: list[str]) -> list[Entry]:
    """Do a worker's part, because the store may have none left, and read these entries."""
    lease = configuration().connection_of(store).lease
    ticks.run_all(Settler(store), lease, lambda: Fleet.of(live_workers(store)))
    return list(reading.stored(store, ids).values())
