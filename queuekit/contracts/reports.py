"""What a backend tells about its store."""

from typing import Generic, Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType

T = TypeVar("T")

COMMAND = "command"
"""The kind of the records that every survey returns."""


class Page(Struct, Generic[T]):
    """One step of a scan. What is stored during the whole scan comes at least once."""

    items: list[T]
    """May be empty before the end."""
    cursor: str | None
    """Printable ASCII with which any process can go on, or None at the end."""


class Filter(Struct, frozen=True):
    """What a job must have for a scan to return it. A store may return other jobs too."""

    name: str = ""
    """A part of its name, compared exactly."""
    payload: tuple[bytes, ...] = ()
    """Parts of its payload, all of them."""


class Survey(Struct):
    """All that an idle worker needs to know, cheap enough to ask for every second."""

    waits: dict[str, float]
    """For each queue that is not paused and has a job that is ready or that time alone will make
    ready, the seconds until a reserve may find one: 0 if it may now. A queue with groups is also
    listed while a reserve has something to tidy, and need not be while its jobs wait for a slot."""
    paused: set[str]
    commands: dict[str, bytes]
    """The values of the records of kind `COMMAND`, by key."""
    cancelled: dict[str, bool] = {}
    """The ids of the leased jobs that are cancelled, each with whether to terminate its handler.
    It may also name jobs that have left their lease in the last minute."""


class Counts(Struct):
    """One queue's jobs by `StoredJob.state`."""

    ready: int = 0
    delayed: int = 0
    running: int = 0
    failed: int = 0
    oldest_ready_seconds: float | None = None
    waiting: int = 0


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
