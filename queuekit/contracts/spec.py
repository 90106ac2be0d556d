"""What the core knows about a job besides its code, as plain data that crosses processes."""

import os
import time
from hashlib import blake2b
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

LIMITS = ("max_attempts", "timeout", "soft_timeout")
"""The options that a job and a dispatch can both set, and for which None means no limit."""


class Member(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """A place in a batch."""

    batch: str
    index: int
    part: str = ""
    """Empty among the members that the batch began with."""


class Headers(Struct, omit_defaults=True, frozen=True):
    """The options of one dispatch that a worker needs. They win over the job's own."""

    max_attempts: int | UnsetType | None = UNSET
    timeout: float | UnsetType | None = UNSET
    soft_timeout: float | UnsetType | None = UNSET
    keep: float = 0
    """Seconds for which its outcome stays readable."""
    once: bool = False
    """It may be pushed again after it has run, and must not run again then."""
    member: Member | None = None
    within: tuple[str, ...] = ()
    """The batches around that of `member`."""
    about: str = ""
    """The batch whose callback it is."""
    rest: str = ""
    """The steps that follow its success, packed."""
    secrets: tuple[str, ...] = ()
    """The names that are marked as secret, for a process that lacks the job's code."""
    history: bool | Literal["full"] = True
    """The job's own option, likewise."""
    trace: dict[str, str] = {}
    """The context of the span that dispatched it."""
    extra: str = ""
    """A framework's own notes, such as those on a Django task."""
    metadata: dict[str, Any] = {}
    """The application's own notes, as plain JSON data."""

    @property
    def followed(self) -> bool:
        """Whether something must be recorded or dispatched when the job ends."""
        return bool(self.keep or self.once or self.member or self.rest)

    def encode(self) -> str:
        return "" if self == _NO_HEADERS else msgspec.json.encode(self).decode()


_NO_HEADERS = Headers()
_decode_headers = msgspec.json.Decoder(Headers).decode


def read_headers(text: str) -> Headers:
    """Damaged headers count as none, so that the job still runs by its own options."""
    try:
        return _decode_headers(text) if text else _NO_HEADERS
    except msgspec.DecodeError:
        return _NO_HEADERS


class Target(Struct, omit_defaults=True, frozen=True):
    """Where and how a job is stored when it is dispatched."""

    name: str
    queue: str = "default"
    connection: str | None = None
    priority: int = 0
    delay: float = 0.0
    at: float | None = None
    headers: str = ""


class FailureJob(Struct, omit_defaults=True, frozen=True):
    """A job that a worker dispatches when another has failed."""

    target: Target
    payload: bytes | None = None
    parameters: tuple[str, ...] = ()
    """Without a payload: the arguments to take from the failed job, and from its failure."""
    defaults: bytes = b"{}"
    """The failed job's own, as a payload, for those that its dispatch left out."""


class JobSpec(Struct, omit_defaults=True, frozen=True):
    """The options of `@job` that a worker needs."""

    target: Target
    is_async: bool = False
    max_attempts: int | UnsetType | None = UNSET
    timeout: float | UnsetType | None = UNSET
    soft_timeout: float | UnsetType | None = UNSET
    backoff: tuple[float, ...] = ()
    retry_for: float | None = None
    on_failure: FailureJob | None = None
    keep_result: float = 0
    history: bool | Literal["full"] = True
    cron: str = ""
    timezone: str = "UTC"


_EPOCH = time.time_ns() - time.monotonic_ns()


def new_id() -> str:
    """32 hex digits: a clock that never steps back, so ids ascend, and 64 random bits."""
    return ((_EPOCH + time.monotonic_ns()).to_bytes(8) + os.urandom(8)).hex()


def new_ids(count: int) -> list[str]:
    """Likewise, for one reading of the clock, which passes each of them while they are made."""
    now, noise = _EPOCH + time.monotonic_ns(), os.urandom(8 * count).hex(" ", 8).split()
    return [at.to_bytes(8).hex() + bits for at, bits in enumerate(noise, now)]


def derived_id(*parts: object) -> str:
    """The same id wherever it is made, so that a repeated push stores nothing new."""
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest()
