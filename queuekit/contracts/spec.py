"""What the core knows about a job besides its code, as plain data that crosses processes."""

import time
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from queuekit.contracts.job import Envelope
from queuekit.contracts.workflow import Place

LIMITS = ("max_attempts", "timeout", "soft_timeout")
"""The options that a job and a dispatch can both set, and for which None means no limit."""


class Headers(Struct, omit_defaults=True, frozen=True):
    """The options of one dispatch that a worker needs. They win over the job's own."""

    max_attempts: int | UnsetType | None = UNSET
    timeout: float | UnsetType | None = UNSET
    soft_timeout: float | UnsetType | None = UNSET
    keep: float = 0
    """Seconds for which its outcome stays readable."""
    expires_at: float | None = None
    """The time after which it must not start."""
    stamp: int = 0
    """When it was committed, in microseconds, if its order matters and it has no key to say so."""
    scheduled_at: float | None = None
    """The time of the tick that has dispatched it."""
    place: Place | None = None
    previous: tuple[str, ...] = ()
    """The arguments that are to be the value of the step before it."""
    secrets: tuple[str, ...] = ()
    """The names that are marked as secret, for a process that lacks the job's code."""
    history: bool | Literal["full"] = True
    """The job's `history` option, for a process that lacks the job's code."""
    trace: dict[str, str] = {}
    """The context of the span that dispatched it."""
    extra: str = ""
    """A framework's own notes, such as those on a Django task."""
    task_id: str = ""
    """The id under which a framework such as Celery keeps its state. See `lifecycle.notices`."""
    metadata: dict[str, Any] = {}
    """The application's own notes, as plain JSON data."""

    def encode(self) -> str:
        return "" if self == _NO_HEADERS else msgspec.json.encode(self).decode()


class _KnownHeaders(Headers, forbid_unknown_fields=True, frozen=True):
    pass


_NO_HEADERS = Headers()
_decode_headers = msgspec.json.Decoder(Headers).decode

check_headers = msgspec.json.Decoder(_KnownHeaders).decode
"""Reads the headers of a job that is about to run. It raises `ValidationError` for those of another
release, and `DecodeError` for damaged ones."""


def read_headers(text: str) -> Headers:
    """Damaged headers read as none. Their job never runs, but it can still be shown."""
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
    expires: float | None = None
    """Seconds from the dispatch. A fixed time is in the headers instead."""

    def expiring(self, when: datetime | float) -> "Target":
        """With the option `expires`, in place of any that it had."""
        at, seconds = (when.timestamp(), None) if isinstance(when, datetime) else (None, when)
        headers = replace(read_headers(self.headers), expires_at=at).encode()
        return replace(self, headers=headers, expires=seconds)

    def envelope(self, id: str, payload: bytes) -> Envelope:
        """The job that a dispatch at this moment stores."""
        # A time in the past must not put the job ahead of those that are waiting.
        at = self.at if self.at is not None and self.at > time.time() else None
        headers = self.headers
        if self.expires is not None:
            headers = replace(read_headers(headers), expires_at=time.time() + self.expires).encode()
        return Envelope(id, self.queue, self.name, payload, headers, self.priority, self.delay, at)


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
    is_ordered: bool = False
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
    every: float = 0
    overlap: Literal["allow", "skip"] = "allow"
    may_repeat: bool = True
    """Whether the job may simply run again after a run was cut off.

    If not, even a shutdown counts as an interruption, so that the handler can see it with
    `retry.was_interrupted`.
    """

    @property
    def is_scheduled(self) -> bool:
        return bool(self.cron or self.every)
