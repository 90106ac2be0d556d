"""A job that waits in one store to be carried to another, stored as a job of an internal queue."""

import time

import msgspec
from msgspec.structs import replace

from queuekit.contracts import Envelope, Reserved, StoredJob

OUTBOX = "@outbox:"
"""With the name of a connection, the queue of the parcels that are bound for it."""

_decode = msgspec.json.Decoder(Envelope).decode


def wrap(job: Envelope, destination: str, hold: float = 0) -> Envelope:
    """For `hold` seconds the parcel is its producer's, and no worker touches it."""
    at = time.time() + job.delay if job.delay and job.at is None else job.at
    label = msgspec.json.encode(replace(job, id="", name="", payload=b"", delay=0, at=at))
    return Envelope(job.id, OUTBOX + destination, job.name, job.payload, label.decode(), delay=hold)


def unwrap(parcel: Reserved | StoredJob) -> Envelope:
    return replace(_decode(parcel.headers), id=parcel.id, name=parcel.name, payload=parcel.payload)
