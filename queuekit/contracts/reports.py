"""What a backend tells about its store."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType


class Survey(Struct):
    """All that an idle worker needs to know, cheap enough to ask for every second."""

    waits: dict[str, float]
    """For each queue that is not paused and has a ready, delayed or running job, the seconds
    until a reserve may find one: 0 if it may now. A queue with groups is also listed while a
    reserve has something to tidy, and need not be while all its jobs wait for a slot."""
    paused: set[str]
    signals: dict[str, bytes]
    """The values of the records of kind `signal`, by key."""


class Counts(Struct):
    """One queue's jobs by state, where due jobs and expired leases count as ready."""

    ready: int = 0
    delayed: int = 0
    running: int = 0
    failed: int = 0
    oldest_ready_seconds: float | None = None


class Record(Struct):
    """A small value that the core keeps beside the jobs."""

    value: bytes
    age: float
    """Seconds since it was written, on the store's clock."""


class Write(Struct):
    """Sets a record for so many seconds: None is for ever, and 0 deletes it."""

    kind: str
    key: str
    value: bytes
    seconds: float | None
    expect: bytes | UnsetType | None = UNSET
    """The value that it must have now, or None if it must not exist."""


class Finding(Struct):
    """One fact about the set-up, and what to do about it."""

    topic: str
    level: Literal["ok", "warning", "error"]
    text: str
    fix: str = ""
