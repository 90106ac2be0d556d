"""Delivers the parcels that their producers could not."""

import logging
import secrets
from time import monotonic

import msgspec

from queuekit.contracts import BATCH_JOBS, Attempts, Envelope, Outcome, Reserved, Settlement, retry
from queuekit.dispatch.outbox_rows import OUTBOX, unwrap
from queuekit.dispatch.transfer import transfer
from queuekit.errors import QueueError, WriteRefused
from queuekit.settings.connections import Connection, configuration

log = logging.getLogger("queuekit")

_AFTER_REFUSAL = 300.0
"""Seconds until a job that its store has refused is offered again, in case a limit was raised."""


def deliver(source: Connection, queue: str, seconds: float) -> int:
    """Relay the ready parcels of one outbox queue for up to so long, and count them."""
    destination = configuration().connection(queue.removeprefix(OUTBOX)).backend
    destination.survey()  # while it is down, the parcels stay untouched
    store, count, deadline = source.backend, 0, monotonic() + seconds
    while monotonic() < deadline:
        parcels = store.reserve(queue, BATCH_JOBS, secrets.token_hex(16), source.lease).jobs
        if not parcels:
            break
        whole, jobs, damaged = _open(parcels)
        try:
            refused = transfer(jobs, destination)
            later = [_put_off(each, refused[each.id]) for each in whole if each.id in refused]
            delivered = [each for each in whole if each.id not in refused]
            store.settle(Settlement(queue, delivered, outcomes=damaged + later))
        except QueueError:
            store.settle(Settlement(queue, outcomes=[retry.hand_back(each) for each in parcels]))
            raise
        count += len(jobs) - len(refused)
    return count


def _put_off(parcel: Reserved, error: WriteRefused) -> Outcome:
    log.error("%s %s stays in the outbox. %s", parcel.name, parcel.id, error)
    return retry.hand_back(parcel, _AFTER_REFUSAL)


def _open(parcels: list[Reserved]) -> tuple[list[Reserved], list[Envelope], list[Outcome]]:
    whole, jobs, damaged = [], [], []
    for parcel in parcels:
        try:
            jobs.append(unwrap(parcel))
            whole.append(parcel)
        except msgspec.DecodeError as error:
            damaged.append(Outcome(parcel, "fail", Attempts(error=f"Corrupt outbox row: {error}")))
    return whole, jobs, damaged
