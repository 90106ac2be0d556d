"""A job on its way into a store, and as the store reports it.

Times are seconds since the epoch on the store's clock, kept to the microsecond. Text is valid
Unicode without NUL.
"""

from typing import Literal

from msgspec import Struct

State = Literal["ready", "delayed", "waiting", "running", "failed"]


class Attempts(Struct, frozen=True, array_like=True, gc=False):
    """What has happened to a job so far. A job that has never run has none."""

    count: int = 0
    """Runs that are over. The store adds one when it takes an expired lease back."""
    crashes: int = 0
    """How often its process or its lease was lost. An expired lease adds one here too."""
    error: str = ""
    """One line, of at most 500 characters, about the last failure."""
    notes: str = ""
    """The core's own bookkeeping, opaque to the store."""


class Wait(Struct, frozen=True, array_like=True, gc=False):
    """What a `waiting` job waits for. Such a job fills no slot, and costs a reserve nothing.

    The wait ends when a signal without a name arrives, or once the weights of the job's stored
    signals add up to `weight`. Signals that were stored before the wait began count too.

    A job that is pushed with a wait takes its unique key only when the wait ends. If another job
    holds the key by then, it is a duplicate, just as if it had been pushed at that moment.
    """

    weight: int = 1
    seconds: float | None = None
    """The deadline, counted from the start of the wait. None is never."""
    fails: bool = False
    """Whether the job is `failed` from its deadline on, which takes no worker, and otherwise
    `ready`. A signal still ends the wait of a job that has failed in this way, but one that its
    deadline has made ready waits no longer, and a signal does not move it. A job that is pushed
    with a unique key cannot have a deadline that makes it ready."""
    delay: float = 0
    """Seconds from the signal that ends the wait until the job is ready."""
    not_before: float | None = None
    """The earliest time at which a signal makes the job ready."""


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
    """From -100 to 100. The greatest comes first."""
    delay: float = 0.0
    """Seconds from now until it is ready, unless `at` or `wait` is set."""
    at: float | None = None
    """When it is ready, or when its wait began. A past time is kept as given, which lets a moved
    job keep its place."""
    attempts: Attempts | None = None
    """Brought along by a job that comes from another store."""
    failed: bool = False
    """Store it among the failed jobs, as having failed at `at`. It then takes no key."""
    key: str = ""
    """See `uniqueness`."""
    group: str = ""
    """See `grouping`."""
    wait: Wait | None = None
    """Store it as `waiting`."""
    cancelled: bool = False
    """Store it as if `cancel` had marked it. It then takes no key."""


class StoredJob(Struct, gc=False):
    """A job as inspection finds it."""

    id: str
    queue: str
    name: str
    payload: bytes
    """Empty if the caller asked for small payloads only, and this one is not small."""
    headers: str
    priority: int
    state: State
    """It follows the clock. A delayed job that is due, and a running one whose lease has expired,
    are `ready`. A waiting one past its deadline is `ready` or `failed`."""
    at: float
    """When it became or becomes ready, when its wait began, when its lease ends or ended, or when
    it failed."""
    attempts: Attempts | None
    key: str = ""
    group: str = ""
    wait: Wait | None = None
    """Set while it is `waiting`, or is `failed` because of its deadline. Its `seconds` count from
    `at`, so the two can be pushed to another store as they are. Once the job has failed, `at` is
    the deadline and `seconds` is 0."""
    cancelled: bool = False
