"""A job under lease, and the ways in which its holder can give it up."""

from typing import Literal

from msgspec import Struct

from queuekit.contracts.job import History


class Reserved(Struct, array_like=True, gc=False):
    """A leased job. Every write about it is checked against `token`."""

    id: str
    queue: str
    token: str
    name: str
    payload: bytes
    headers: str = ""
    history: History | None = None


class Reservation(Struct):
    """The answer to a reserve."""

    jobs: list[Reserved]
    """In the order in which they should start."""
    wait: float | None
    """Seconds until another reserve may find a job without a new push or release.

    0 if more may be ready now. None if the queue is paused or nothing in it is waiting or leased.
    """


class Outcome(Struct, array_like=True, gc=False):
    """Anything but success."""

    job: Reserved
    action: Literal["release", "fail", "keep"]
    """Put it back, move it to the failed jobs, or only write `history` and keep the lease."""
    history: History | None = None
    """Replaces the stored history. None leaves that as it is."""
    delay: float | None = None
    """For a release: seconds until it is ready again. None gives it back its old place."""
