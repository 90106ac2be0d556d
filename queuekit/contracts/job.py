"""A job on its way into a store, and as the store reports it.

Times are seconds since the epoch on the store's clock, kept to the microsecond. Text is valid
Unicode without NUL.
"""

from typing import Literal

from msgspec import Struct

State = Literal["ready", "delayed", "running", "failed"]


class Attempts(Struct, frozen=True, array_like=True, gc=False):
    """What has happened to a job so far. A job that has never run has none."""

    count: int = 0
    """Runs that are over. The store adds one when it takes an expired lease back."""
    crashes: int = 0
    """Times that its process or its lease was lost. The store adds one likewise."""
    error: str = ""
    """One line, of at most 500 characters, about the last failure."""
    notes: str = ""
    """The core's own bookkeeping, opaque to the store."""


class Envelope(Struct, array_like=True, gc=False):
    """A job to be stored."""

    id: str
    """Up to 64 ASCII letters and digits. A producer's ids ascend in the order of dispatch."""
    queue: str
    """Up to 180 printable ASCII characters without braces or spaces, compared exactly."""
    name: str
    """Up to 255 characters on one line."""
    payload: bytes
    """The arguments, opaque to the store."""
    headers: str = ""
    """The options of this dispatch: one line, opaque to the store."""
    priority: int = 0
    delay: float = 0.0
    """Seconds from now until it is ready, unless `at` is set."""
    at: float | None = None
    """When it is ready. A past time is kept as given, which lets a moved job keep its place."""
    attempts: Attempts | None = None
    """Brought along by a job that comes from another store."""
    failed: bool = False
    """Store it among the failed jobs, as having failed at `at`. It then takes no key."""
    key: str = ""
    group: str = ""
    """Both are described in `flow`."""


class StoredJob(Struct, gc=False):
    """A job as inspection finds it."""

    id: str
    queue: str
    name: str
    payload: bytes
    headers: str
    priority: int
    state: State
    """A delayed job that is due, and a running one whose lease has expired, are `ready`."""
    at: float
    """When it became or becomes ready, when its lease ends or ended, or when it failed."""
    attempts: Attempts | None
    key: str = ""
    group: str = ""
