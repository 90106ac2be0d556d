"""How jobs, waits and settlements are sent to the scripts, and read from their replies.

Structure travels as JSON. Records, attempts and values are each an argument of their own, to which
the JSON refers by its position, so that Lua never has to decode them.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from queuekit.contracts import (
    SMALL_PAYLOAD,
    Attempts,
    Envelope,
    Reserved,
    Signal,
    StoredJob,
    Unchanged,
    Wait,
    uniqueness,
)
from queuekit.contracts.queues import is_side_queue


class Mark(Struct, omit_defaults=True, gc=False):
    """What the scripts need to know about a job. They also keep these fields in it:

    head       it has an entry in `heads`
    place      its old place, while a job of an ordered group waits for its retry
    blocked    it is `waiting` until its unique key's blocker has ended
    terminate  its handler is to be terminated
    """

    priority: int = 0
    size: int = 0
    """Of its payload and headers, if that is not small."""
    key: str = ""
    group: str = ""
    cancelled: bool = False
    attempts_size: int = 0
    """Of its entry in `attempts`, which counts only if this is set."""
    lost: int = 0
    """The leases that were taken back as crashed since its attempts were last written."""
    old_attempts: Attempts | None = msgspec.field(default=None, name="history")
    """Format 1 keeps the attempts here, and its `move` can still push jobs that have some."""

    def attempts(self, stored: bytes | None) -> Attempts | None:
        found = _decode_attempts(stored) if stored and self.attempts_size else self.old_attempts
        if not self.lost:
            return found
        found = found or Attempts()
        return replace(found, count=found.count + self.lost, crashes=found.crashes + self.lost)


class StoredWait(Struct, omit_defaults=True, gc=False):
    """A `Wait` in microseconds."""

    weight: int
    seconds: int | None = None
    fails: bool = False
    delay: int = 0
    not_before: int | None = None
    takes_key: bool = False
    """Whether the job takes its unique key when the wait ends."""
    start: int = 0
    """Set by the script."""


class Placement(Struct, omit_defaults=True, gc=False):
    """A job to store, and where to put it."""

    id: str
    record: int
    mark: Mark
    attempts: int = 0
    delay: int = 0
    at: int | None = None
    failed: bool = False
    wait: StoredWait | None = None


class Additions(Struct, omit_defaults=True):
    """What a script adds to a main queue, or to its side queue: first jobs, then signals."""

    side: bool = False
    jobs: list[Placement] = []
    signals: list[tuple[str, str, int, int]] = []
    """Each one's job, name, weight and value."""


class PlannedOutcome(Struct, omit_defaults=True, gc=False):
    id: str
    token: str
    action: str
    attempts: int = 0
    delay: int | None = None
    failure: bool = False
    successor: Placement | None = None
    wait: StoredWait | None = None


class Plan(Struct, omit_defaults=True):
    """A `Settlement`, as settle.lua takes it."""

    done: dict[str, list[str]]
    """The ids by token."""
    plain: bool = False
    """It has nothing but results, history, and jobs that are done and hold nothing."""
    holding: dict[str, tuple[str, str]] = {}
    """The key and the group of each job that is done and has an effect on a key or a slot."""
    refunds: list[tuple[str, int]] = []
    """The group's name and the `counted_until` of each job that has not started."""
    known_cancelled: dict[str, bool] = {}
    removed: list[str] = []
    unchanged: list[Unchanged] = []
    consumed: list[tuple[str, str]] = []
    outcomes: list[PlannedOutcome] = []
    additions: list[Additions] = []
    results: list[tuple[str, int, int]] = []
    """Each one's id, lifetime and value."""
    exclusive: list[str] = []
    history: int = 0
    """The position of a block's index entry, which its summary and data follow."""
    adds: int = 0
    """About how many bytes it stores, apart from its history and its outcomes' attempts."""
    overhead: int = 0
    """What `adds` counts for each job, signal and result besides its own bytes."""


class Values:
    """The records and values that follow a script's other arguments."""

    def __init__(self, first_position: int) -> None:
        self.items: list[bytes] = []
        self._before = first_position - 1

    def add(self, value: bytes) -> int:
        """Returns its position in ARGV."""
        self.items.append(value)
        return self._before + len(self.items)

    def add_attempts(self, attempts: Attempts | None) -> int:
        return self.add(msgspec.json.encode(attempts)) if attempts else 0


decode_mark = msgspec.json.Decoder(Mark).decode
_decode_attempts = msgspec.json.Decoder(Attempts).decode
_decode_wait = msgspec.msgpack.Decoder(StoredWait).decode


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def optional_micros(seconds: float | None) -> int | None:
    return None if seconds is None else micros(seconds)


def optional_seconds(micros: int) -> float | None:
    """The scripts answer -1 for none."""
    return None if micros < 0 else micros / 1e6


def decoded(names: Iterable[bytes]) -> set[str]:
    return {name.decode() for name in names}


def record(job: Envelope) -> bytes:
    return f"{job.name}\n{job.headers}\n".encode() + job.payload


def is_plain(job: Envelope) -> bool:
    """Whether it needs no mark, and is ready at once."""
    return (
        not (job.priority or job.delay or job.key or job.group or job.attempts)
        and not (job.wait or job.failed or job.cancelled)
        and job.at is None
        and len(job.payload) + len(job.headers) <= SMALL_PAYLOAD
    )


def placement(job: Envelope, values: Values) -> Placement:
    size = len(job.payload) + len(job.headers)
    size = size if size > SMALL_PAYLOAD else 0
    mark = Mark(job.priority, size, job.key, job.group, job.cancelled)
    wait = stored_wait(job.wait, takes_key=True) if job.wait and not job.failed else None
    own, attempts = values.add(record(job)), values.add_attempts(job.attempts)
    delay, at = micros(job.delay), optional_micros(job.at)
    return Placement(job.id, own, mark, attempts, delay, at, job.failed, wait)


def stored_wait(wait: Wait, *, takes_key: bool) -> StoredWait:
    seconds, not_before = optional_micros(wait.seconds), optional_micros(wait.not_before)
    return StoredWait(wait.weight, seconds, wait.fails, micros(wait.delay), not_before, takes_key)


def additions(
    jobs: Iterable[Envelope], signals: Iterable[Signal], values: Values
) -> list[Additions]:
    """The jobs and signals must all be for one main queue and its side queue."""
    both = Additions(), Additions(side=True)
    for job in jobs:
        both[is_side_queue(job.queue)].jobs.append(placement(job, values))
    for signal in signals:
        encoded = signal.id, signal.name, signal.weight, values.add(signal.value)
        both[is_side_queue(signal.queue)].signals.append(encoded)
    return [each for each in both if each.jobs or each.signals]


def reserved(queue: str, token: str, id: bytes, record: bytes | None) -> Reserved:
    try:
        name, headers, payload = record.split(b"\n", 2)  # type: ignore[union-attr]
        return Reserved(id.decode(), queue, token, name.decode(), payload, headers.decode())
    except (ValueError, AttributeError):
        # A damaged record keeps its bytes, and the worker fails it for having no name.
        return Reserved(id.decode(), queue, token, "", record or b"")


def stored(queue: str, description: list[Any]) -> StoredJob:
    """Reads a description: see describing.lua."""
    id, state, time, record, raw_mark, holds_key, raw_wait, attempts = description
    job, mark = reserved(queue, "", id, record), decode_mark(raw_mark or b"{}")
    at, wait = float(time), None
    holds_key = holds_key or (state == b"failed" and not mark.cancelled)
    if raw_wait:
        found = _decode_wait(raw_wait)
        holds_key = holds_key or (found.takes_key and not mark.cancelled)
        at, seconds = (found.start, found.seconds) if state == b"waiting" else (at, 0)
        wait = Wait(
            found.weight,
            None if seconds is None else seconds / 1e6,
            found.fails,
            found.delay / 1e6,
            None if found.not_before is None else found.not_before / 1e6,
        )
    return StoredJob(
        job.id,
        queue,
        job.name,
        job.payload,
        job.headers,
        mark.priority,
        state.decode(),
        at / 1e6,
        mark.attempts(attempts),
        mark.key if holds_key or not mark.key else uniqueness.in_mode(mark.key, uniqueness.FREED),
        mark.group,
        wait,
        mark.cancelled,
    )
