"""The changes to a schedule: how each travels, and what it does to the entry."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from queuekit.contracts import Envelope, uniqueness
from queuekit.contracts.queues import SCHEDULES, side_queue
from queuekit.ids import MOST_SKEW, new_id, new_stamp
from queuekit.workflows.schedules.definition import Definition, Timing
from queuekit.workflows.schedules.entry import Entry, Version, entry_id

CHANGES, CHANGE = side_queue(SCHEDULES), "@schedule-change"
"""The queue and the name of the jobs that carry changes."""

CHECKPOINT = "cron"
"""The kind of the records in which format 1 kept how far each cron job had come. Only the job's
code can tell which record is its own, so a worker converts it, and not the migration."""

UNWORKABLE = (LookupError, ValueError, OSError)
"""What a timing raises where its zone is not installed, or its expression is not understood."""


class _Change(Struct, tag=True, omit_defaults=True):
    id: str
    """The id of the schedule."""


class Define(_Change):
    """From `schedule()`, or without a definition from `unschedule()`."""

    definition: Definition | None = None


class Declare(_Change):
    """A worker has this definition in its code."""

    definition: Definition
    checkpoint: tuple[float, bool] | None = None
    """How far a worker of format 1 had come with it, and whether that time is a tick."""


class Pause(_Change):
    is_paused: bool


class MoveOut(_Change):
    """Stop ticking here. With `delivered`, the new store has that version of the definition."""

    to: str
    delivered: Version | None = None


class MoveIn(_Change):
    entry: Entry


Change = Define | Declare | Pause | MoveOut | MoveIn
read_change = msgspec.msgpack.Decoder(Change).decode


class Arrived(Struct, array_like=True):
    """A change that has reached the store."""

    change: Change
    version: Version
    may_be_late: bool

    @classmethod
    def of(cls, payload: bytes, key: str, at: float) -> "Arrived":
        """Read a change from the payload and key of its job, which became ready at `at`."""
        stamp = uniqueness.stamp_of(key) or uniqueness.Stamp(0)
        micros = min(stamp.micros, round(at * 1e6) + MOST_SKEW)
        return cls(read_change(payload), Version(micros, at), stamp.may_be_late)

    def outvotes(self, other: Version) -> bool:
        """Whether this change is later than the one with the version `other`.

        The producers' clocks decide. But a change that has come straight from its call also wins by
        arriving later, because those clocks may differ.
        """
        own = self.version
        return own.stamp > other.stamp or (not self.may_be_late and own.at > other.at)


read_arrived = msgspec.msgpack.Decoder(Arrived).decode


def as_job(change: Change) -> Envelope:
    """Return the job that carries a change.

    Its key makes nothing unique. It only carries a stamp, which a commit renews just as it does for
    a debounced job.
    """
    key = uniqueness.with_stamp(
        uniqueness.FREED + entry_id(change.id), uniqueness.Stamp(new_stamp())
    )
    return Envelope(new_id(), CHANGES, CHANGE, msgspec.msgpack.encode(change), key=key)


def apply(entry: Entry, changes: Iterable[Arrived]) -> None:
    """Apply changes to an entry in the order of their arrival. A repeated change does nothing."""
    for each in sorted(changes, key=lambda each: (each.version.at, each.version.stamp)):
        match each.change:
            case Define(_, definition) if each.outvotes(entry.version):
                _define(entry, definition, each.version)
            case Pause(_, is_paused) if each.outvotes(entry.pause_version):
                _pause(entry, is_paused, each.version)
            case Declare(_, definition, checkpoint):
                _declare(entry, definition, checkpoint, each.version.at)
            case MoveOut(_, to, delivered):
                entry.moved_to = to
                if delivered == entry.version:
                    entry.own, entry.version = None, Version(at=each.version.at)
            case MoveIn(_, moved):
                _move_in(entry, moved)


def _follow(entry: Entry, timing: Timing | None, since: float) -> None:
    """Give the entry this timing, and ignore an error in it. `Entry.advance` raises that later."""
    with suppress(*UNWORKABLE):
        entry.follow(timing, since)


def _define(entry: Entry, definition: Definition | None, version: Version) -> None:
    if definition or entry.own:
        _follow(entry, definition.timing if definition else None, version.at)
    if entry.own and not definition:  # A later schedule with this id is a new one.
        entry.is_paused, entry.last_tick, entry.last_job = False, None, ()
    entry.own, entry.version = definition, version


def _pause(entry: Entry, is_paused: bool, version: Version) -> None:
    if not is_paused and (entry.is_paused or entry.moved_to):
        entry.moved_to = ""
        with suppress(*UNWORKABLE):
            entry.skip_missed(version.at)
    entry.is_paused, entry.pause_version = is_paused, version


def _declare(
    entry: Entry, definition: Definition, checkpoint: tuple[float, bool] | None, at: float
) -> None:
    if not (entry.own or entry.declared):
        since, is_tick = checkpoint or (at, False)
        _follow(entry, definition.timing, min(since, at))
        entry.last_tick = since if is_tick else None
    entry.declare(definition, at)


def _move_in(entry: Entry, moved: Entry) -> None:
    """Merge an entry from another store into this one, keeping the later version of each part."""
    is_redefined = moved.version.stamp > entry.version.stamp
    if is_redefined:
        entry.own, entry.version = moved.own, moved.version
    if moved.pause_version.stamp > entry.pause_version.stamp:
        entry.is_paused, entry.pause_version = moved.is_paused, moved.pause_version
    entry.declared = entry.declared or moved.declared
    if entry.timing is None or (is_redefined and moved.timing != entry.timing):
        entry.timing, entry.next_tick = moved.timing, moved.next_tick
    elif moved.timing == entry.timing and (moved.last_tick or 0) > (entry.last_tick or 0):
        entry.next_tick = moved.next_tick
    if (moved.last_tick or 0) > (entry.last_tick or 0):
        entry.last_tick, entry.last_job = moved.last_tick, moved.last_job
    entry.moved_to = ""
