"""Dispatches a cron job's latest tick. Any number of workers may do so at once."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from queuekit.contracts import Backend, Record, Records, Write
from queuekit.contracts.spec import JobSpec
from queuekit.ids import derived_id
from queuekit.jobs import cron
from queuekit.lifecycle import once

CRON = "cron"
_MOST_SKEW = 3600.0


class _Checkpoint(Struct, array_like=True):
    """The time up to which a schedule's ticks have been handled."""

    at: float
    is_tick: bool
    """Whether `at` is a tick. Otherwise it is the time when a worker first saw the schedule."""


_decode = msgspec.json.Decoder(_Checkpoint).decode


def dispatch_due(store: Backend, spec: JobSpec, now: float) -> bool:
    """Dispatch the latest tick if it is due, and return whether it was.

    A schedule that is seen for the first time starts from now.
    """
    record, checkpoint = _read(store, spec)
    if record and checkpoint:
        # A clock that was once far ahead must not silence the schedule until that time.
        since = checkpoint.at if checkpoint.at <= now + _MOST_SKEW else now - record.age
        if (tick := cron.latest_tick(spec.cron, spec.timezone, since, now)) is None:
            return False
        job = spec.target.envelope(derived_id(CRON, spec.target.name, tick), b"{}")
        job.delay = 0
        once.push(store, [job])
        checkpoint = _Checkpoint(tick, True)
    else:
        checkpoint = _Checkpoint(now, False)
    expected = record.value if record else None
    store.write_records([Write(CRON, _key(spec), msgspec.json.encode(checkpoint), None, expected)])
    return checkpoint.is_tick


def last_tick(store: Records, spec: JobSpec) -> float | None:
    checkpoint = _read(store, spec)[1]
    return checkpoint.at if checkpoint and checkpoint.is_tick else None


def merge(source: Records, destination: Records) -> None:
    """Bring each schedule in the destination as far as it has come in the source."""
    known = destination.read_records(CRON)
    for key, record in source.read_records(CRON).items():
        seen = known[key].value if key in known else None
        with suppress(msgspec.DecodeError):
            if seen is None or _decode(seen).at < _decode(record.value).at:
                destination.write_records([Write(CRON, key, record.value, None, seen)])


def _read(store: Records, spec: JobSpec) -> tuple[Record | None, _Checkpoint | None]:
    """Return the schedule's record and its content. The content is None if it is damaged."""
    record = store.read_records(CRON, [_key(spec)]).get(_key(spec))
    try:
        return record, _decode(record.value) if record else None
    except msgspec.DecodeError:
        return record, None


def _key(spec: JobSpec) -> str:
    """Return the key of a schedule's record.

    It includes the expression, so a changed schedule starts afresh, and workers that still have the
    old one keep their own record.
    """
    return derived_id(spec.target.name, spec.cron, spec.timezone)
