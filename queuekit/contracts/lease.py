"""A job under lease, and the ways in which its holder can give it up."""

from typing import Literal

from msgspec import Struct

from queuekit.contracts.job import Attempts, Envelope


class Reserved(Struct, array_like=True, omit_defaults=True, gc=False):
    """A leased job. Every write about it is checked against `token`."""

    id: str
    queue: str
    token: str
    name: str
    payload: bytes
    headers: str = ""
    attempts: Attempts | None = None
    key: str = ""
    """As it was pushed, whether or not the job still holds it."""
    group: str = ""


class Reservation(Struct):
    """The answer to a reserve."""

    jobs: list[Reserved]
    """In the order in which they should start."""
    wait: float | None
    """Seconds until another reserve may find a job without a new push or release.

    0 if more may be ready now. None if the queue is paused or nothing in it is waiting or leased.
    Jobs that a group's limits hold back count only from when time alone will let them go.
    A store may also ask for a few reserves in vain, to take in news of a group or to forget one.
    """
    waited: float = 0
    """Seconds for which the first of the jobs, or else the oldest, had been ready."""


class Outcome(Struct, array_like=True, gc=False):
    """Anything but success."""

    job: Reserved
    action: Literal["release", "fail", "keep", "replace"]
    """Put it back, move it to the failed jobs, only write `attempts` and keep the lease, or delete
    it and push `successor` in one step."""
    attempts: Attempts | None = None
    """Replaces the stored attempts. None leaves that as it is."""
    delay: float | None = None
    """For a release: seconds until it is ready again. None gives it back its old place."""
    failure: bool = False
    """It counts against its group's limit on errors, unless the lease is kept."""
    successor: Envelope | None = None
    """Has the job's id and queue. Unless it is delayed, it also gets the job's old place.
    Like any push, it may turn out a duplicate, which is not reported."""
