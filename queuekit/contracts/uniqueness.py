"""Unique keys. A key travels with its job as one short ASCII text, which is empty if unused.

A key is a letter for its mode, then a name of up to 32 letters and digits, and then perhaps a space
and a `Stamp`. Within a queue, one job at a time holds a name, from its push until it is first
reserved or, in mode `FINISHED`, until it is done, failed or removed. A job whose name is held is
not stored. A job that is cancelled lets go of its name at once.

A job becomes the name's *blocker* if it lets go of it by being reserved in mode `DEBOUNCED`, or by
being cancelled under a lease in mode `FINISHED`. Until the blocker is deleted or failed, a job that
takes the name is `waiting`, and signals do not end that wait. Inspection reports such a job without
a `wait`, and it keeps its `at`.
"""

from typing import NamedTuple

STARTED, FINISHED = "s", "f"
DEBOUNCED = "d"
"""As `STARTED`, but a duplicate replaces the holder, under the holder's id. See also `Stamp`."""
FREED = "x"
"""Holds nothing. Inspection reports a key in this mode once its job has let go of it, unless that
job has failed and would take it again if it were revived."""


class Stamp(NamedTuple):
    """What a debounced job says about its dispatch. It is written as digits and letters."""

    micros: int
    """When it was dispatched or committed, on its producer's clock."""
    may_be_late: bool = False
    """The letter "l": it has not come straight from its dispatch. See `is_outdated`."""
    has_own_time: bool = False
    """The letter "t": its delay is not the debounce's. See `keeps_place`."""


def takes_key(key: str) -> bool:
    """Whether a job that is pushed with this key asks for a name."""
    return key[:1] not in ("", FREED)


def name_of(key: str) -> str:
    return key[1:].partition(" ")[0]


def in_mode(key: str, mode: str) -> str:
    return mode + key[1:]


def stamp_of(key: str) -> Stamp | None:
    text = key.partition(" ")[2]
    return Stamp(int(text.rstrip("lt")), "l" in text, "t" in text) if text else None


def dispatched_at(key: str) -> int:
    """The time in its stamp, or 0 if it has none."""
    return stamp.micros if (stamp := stamp_of(key)) else 0


def with_stamp(key: str, stamp: Stamp) -> str:
    letters = "l" * stamp.may_be_late + "t" * stamp.has_own_time
    return f"{key.partition(' ')[0]} {stamp.micros}{letters}"


def is_outdated(key: str, holders_key: str) -> bool:
    """Whether a debounced job is stored under its own id as cancelled, and replaces no holder.

    It is then not reported as a duplicate.
    """
    own = stamp_of(key)
    return own is not None and own.may_be_late and own.micros < dispatched_at(holders_key)


def keeps_place(key: str) -> bool:
    """Whether a debounced job also gets the time of the holder that it replaces, if that is due."""
    return (stamp := stamp_of(key)) is not None and not stamp.has_own_time
