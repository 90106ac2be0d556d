"""Makes the ids of jobs and the stamps of dispatches, and reads the time from an id."""

import os
import time
from hashlib import blake2b

_EPOCH = time.time_ns() - time.monotonic_ns()

MOST_SKEW = 60_000_000
"""Microseconds by which a stamp can be ahead of the clock and still be believed."""
_last_stamp = 0


def new_id() -> str:
    """Return 32 hex digits: the time, on a clock that never steps back, and 64 random bits."""
    return ((_EPOCH + time.monotonic_ns()).to_bytes(8) + os.urandom(8)).hex()


def new_ids(count: int) -> list[str]:
    """Return ascending ids from one reading of the clock, a nanosecond apart.

    Making each takes longer than that, so later ids still sort after them.
    """
    now, noise = _EPOCH + time.monotonic_ns(), os.urandom(8 * count).hex(" ", 8).split()
    return [at.to_bytes(8).hex() + bits for at, bits in enumerate(noise, now)]


def new_stamp() -> int:
    """Return the time in microseconds. Stamps ascend, even if the clock is set back a little."""
    global _last_stamp
    now = time.time_ns() // 1000
    _last_stamp = stamp = _last_stamp + 1 if 0 <= _last_stamp - now < MOST_SKEW else now
    return stamp


def time_of(id: str) -> float | None:
    """Return when an id was made by `new_id`, or None for nearly every other id."""
    try:
        seconds = int(id[:16], 16) / 1e9
    except ValueError:
        return None
    return seconds if len(id) == 32 and 1.7e9 < seconds < time.time() + 86400 else None


def derived_id(*parts: object) -> str:
    """Return an id that depends only on `parts`, so that a repeated push stores nothing new."""
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest()
