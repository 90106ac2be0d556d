"""The map of the Redis keys, and the encoding of what they hold.

A queue's keys start with `<prefix>:{<queue>}:`, so that a cluster keeps them on one shard.

    meta              hash        format, paused_until, and the counters of groups.lua
    jobs              hash        id -> record: name, headers and payload, a line each
    marks             hash        id -> JSON, only for a job that is not plain: see `Mark`
    lines             sorted set  the priorities that have ready jobs without a group
    ready:<priority>  sorted set  id -> when it became ready
    turns             sorted set  the lines `<priority>:<group>`, by urgency and turn; blocked last
    ready:<line>      sorted set  the same, for a group's jobs
    groups            hash        name -> the slots and attempts of a group with limits
    resting           sorted set  name -> when time alone changes what that group may do
    holders           hash        a unique key -> the id of the job that holds it
    delayed           sorted set  id -> when it is due
    leases            sorted set  token -> when its lease ends
    lease:<token>     sorted set  id -> when it became ready, to give it its place back
    failed            sorted set  id -> when it failed

What all queues share starts with `<prefix>:{@}:`.

    meta              hash        format
    queues            set         the names of the queues
    records:<kind>    hash        key -> when it was written, when it expires, and the value
    ends              sorted set  a kind and key -> when it expires, unless that is never

Times are microseconds on the server's clock. No key has a TTL.
"""

from typing import Any

import msgspec

from queuekit.contracts import (
    Attempts,
    Envelope,
    Outcome,
    Reserved,
    StoredJob,
    uniqueness,
)

FORMAT = 1
SHARED = "@"
_BULKY = 4096


class Mark(msgspec.Struct, omit_defaults=True, gc=False):
    """What the scripts need to know about a job, whose record they never open."""

    priority: int = 0
    size: int = 0
    attempts: Attempts | None = msgspec.field(default=None, name="history")
    key: str = ""
    group: str = ""


class Placement(msgspec.Struct, omit_defaults=True, gc=False):
    """Where `push` puts a job that is not simply ready."""

    mark: Mark
    delay: int
    at: int | None = None
    failed: bool = False


class Settlement(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    token: str
    action: str
    attempts: Attempts | None = None
    delay: int | None = None
    failure: bool = False
    successor: Placement | None = None


decode_mark = msgspec.json.Decoder(Mark).decode


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def base(prefix: str, queue: str) -> str:
    return f"{prefix}:{{{queue}}}:"


def queue_of(key: bytes) -> str:
    return key[key.index(b"{") + 1 : key.index(b"}")].decode()


def record(job: Envelope) -> bytes:
    return f"{job.name}\n{job.headers}\n".encode() + job.payload


def placement(job: Envelope) -> Placement | None:
    size = len(job.payload) + len(job.headers)
    size = size if size > _BULKY else 0
    marked = size or job.priority or job.attempts or job.key or job.group
    if not (marked or job.delay or job.at is not None or job.failed):
        return None
    at = None if job.at is None else micros(job.at)
    mark = Mark(job.priority, size, job.attempts, job.key, job.group)
    return Placement(mark, micros(job.delay), at, job.failed)


def settlement(outcome: Outcome) -> Settlement:
    delay = None if outcome.delay is None else micros(outcome.delay)
    successor = (
        (placement(outcome.successor) or Placement(Mark(), 0)) if outcome.successor else None
    )
    id, token = outcome.job.id, outcome.job.token
    return Settlement(
        id, token, outcome.action, outcome.attempts, delay, outcome.failure, successor
    )


def reserved(queue: str, token: str, id: bytes, record: bytes | None) -> Reserved:
    try:
        name, headers, payload = record.split(b"\n", 2)  # type: ignore[union-attr]
        return Reserved(id.decode(), queue, token, name.decode(), payload, headers.decode())
    except (ValueError, AttributeError):
        # A damaged record keeps its bytes, and the worker fails it for having no name.
        return Reserved(id.decode(), queue, token, "", record or b"")


def stored(queue: str, reply: list[Any]) -> StoredJob:
    id, state, time, record, raw_mark, holds = reply
    job = reserved(queue, "", id, record)
    mark = decode_mark(raw_mark or b"{}")
    return StoredJob(
        job.id,
        queue,
        job.name,
        job.payload,
        job.headers,
        mark.priority,
        state.decode(),
        float(time) / 1e6,
        mark.attempts,
        mark.key if holds or not mark.key else uniqueness.FREED + mark.key[1:],
        mark.group,
    )
