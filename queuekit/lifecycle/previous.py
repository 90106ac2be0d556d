"""Passes a step's return value to the jobs that have `PREVIOUS` among their arguments."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import msgspec
from msgspec.structs import replace

from queuekit.contracts import Backend, Reserved, Signal
from queuekit.contracts.batching import by_queue, pages
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import Link
from queuekit.jobs import payloads
from queuekit.jobs.tags import Container, Tag
from queuekit.lifecycle.results import Value

SIGNAL = "previous"
NONE = Value(b"null")

read_value = msgspec.msgpack.Decoder(Value).decode


def start_signal(link: Link, value: Value = NONE) -> Signal:
    """Return the signal that starts a step, with the previous value if the step takes it."""
    if link.takes_value:
        return Signal(link.queue, link.id, SIGNAL, msgspec.msgpack.encode(value))
    return Signal(link.queue, link.id)


def as_list(values: Sequence[Value]) -> Value:
    """The values of a batch's members as one. It is missing if any of them is."""
    for index, value in enumerate(values):
        if not value.json:
            return Value(b"", f"member {index} of the batch succeeded, but {value.note}")
    tags = {str(index): _tag(value) for index, value in enumerate(values) if value.note}
    note = msgspec.json.encode(Container(items=tags)).decode() if tags else ""
    return Value(b"[%b]" % b",".join(value.json for value in values), note)


def stored_signals(
    store: Backend, queue: str, ids: Sequence[str], cursor: str | None = ""
) -> Iterator[Signal]:
    return chain.from_iterable(pages(partial(store.read_signals, queue, ids), cursor))


def takers(jobs: Sequence[Reserved]) -> list[Reserved]:
    """Return the jobs that have `PREVIOUS` among their arguments."""
    return [job for job in jobs if job.headers and read_headers(job.headers).previous]


def fill_in(store: Backend, jobs: Sequence[Reserved], limit: int) -> dict[str, Reserved | str]:
    """Put the previous step's value into the payloads of jobs that take it.

    The answer has, by id, the completed job or else the reason why it cannot run.
    """
    sent = {
        signal.id: signal.value
        for queue, own in by_queue(jobs).items()
        for signal in stored_signals(store, queue, [job.id for job in own])
        if signal.name == SIGNAL
    }
    return {job.id: _filled(job, sent.get(job.id), limit) for job in jobs}


def _filled(job: Reserved, sent: bytes | None, limit: int) -> Reserved | str:
    if sent is None:
        return "PREVIOUS has no value, because the step before this one has not succeeded"
    try:
        value = read_value(sent)
        if not value.json:
            return f"PREVIOUS has no value: {value.note}"
        payload = payloads.fill(
            job.payload, read_headers(job.headers).previous, value.json, _tag(value)
        )
    except (ValueError, msgspec.DecodeError) as error:
        return f"Corrupt payload: {error}"
    if len(payload) > limit:
        return (
            f"With PREVIOUS, the arguments take {len(payload):,} bytes, over the limit of "
            f"{limit:,}. Return a key to the data instead, or raise QUEUE_MAX_PAYLOAD_BYTES"
        )
    return replace(job, payload=payload)


def _tag(value: Value) -> Tag:
    return msgspec.json.decode(value.note, type=Tag) if value.note else None
