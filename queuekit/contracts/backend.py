"""The operations of a backend: atomic state changes, and no policy.

A backend is synchronous, and safe across threads and forks. It never sends a write twice. It
raises `ConnectionFailed` if a call is known to have changed nothing, and `OutcomeUnknown` if it
may have. It raises `WriteRefused` for data that it will never take, so that the caller can set that
job aside and repeat the call for the others. A call that spans queues is atomic for each job, and
need not be so as a whole.
"""

from collections.abc import Sequence
from typing import Protocol, Self

from queuekit.contracts.connection import ConnectionSettings
from queuekit.contracts.job import Envelope, State, StoredJob
from queuekit.contracts.lease import Outcome, Reservation, Reserved
from queuekit.contracts.reports import Counts, Finding, Record, Survey, Write

BATCH_JOBS = 1000
"""No call carries, or asks for, more jobs than this."""

BATCH_BYTES = 1 << 20
"""A push carries at most this much payload, plus one job. `reserve` and `browse` stop early
rather than return a large multiple of it, but always return a job if there is one."""


class Watcher(Protocol):
    """A subscription to a store's changes. It is only a hint: any of them may be missed."""

    def wait(self, timeout: float) -> set[str] | None:
        """Block until jobs are pushed, released or revived, a slot is freed or a queue resumed.

        Returns the queues concerned, the empty set after `timeout` seconds, or None if something
        may have changed and only a survey can tell what, such as a signal. A push behind jobs
        that are ready, or due earlier, need not be reported.
        """

    def close(self) -> None: ...


class Leasing(Protocol):
    """The path of a job through the store."""

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        """Store the jobs in turn. An id that its queue already holds, in any state, is skipped.

        Returns the duplicates: for each id whose key another job holds, that job's id.
        """

    def push_next(self, jobs: Sequence[Envelope]) -> None:
        """`push` what follows from finished jobs, which cannot be deleted before it is stored.

        A backend inherits this, unless it can take such jobs while it refuses others as full.
        """
        self.push(jobs)

    def reserve(self, queue: str, limit: int, token: str, seconds: float) -> Reservation:
        """Lease up to `limit` ready jobs under `token`: up to 40 letters and digits, used once.

        Jobs come by priority, then by the time at which they became ready, then by id. First,
        expired leases go back to their old places, with an attempt and a crash added, and due
        jobs become ready as of their due time; of each, a call handles at least `BATCH_JOBS`.
        In a paused queue, nothing changes.

        Within a priority, groups take turns, and the jobs without one count as a group. None gets
        more than its limits allow, where each lease that has not been taken back fills a slot.
        """

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        """Make the leases end `seconds` from now, and return the ids whose token is stale.

        A token is good, even if expired, until the job is settled, removed or taken back. The
        caller renews all the jobs that it holds under a token, so they may share one deadline.
        """

    def settle(self, done: Sequence[Reserved], outcomes: Sequence[Outcome] = ()) -> set[str]:
        """Delete `done`, apply `outcomes`, and return the ids whose stale token changed nothing."""

    def reclaim(self, queue: str, prefix: str, *, crashed: bool) -> int:
        """Put the jobs whose token starts with `prefix` back in their places, and count them.

        If `crashed`, each gains an attempt and a crash, as if its lease had expired.
        """

    def pause(self, queue: str, seconds: float | None) -> None:
        """Stop reserves for so long from now: None is until further notice, and 0 resumes."""

    def survey(self) -> Survey: ...

    def watch(self) -> Watcher:
        """Subscribe to the changes that happen after this call returns."""


class Records(Protocol):
    """Small values by kind and key, each of up to 180 ASCII characters, compared exactly."""

    def write_records(self, writes: Sequence[Write]) -> bool:
        """Write different records, all or none: none, and False, if an `expect` is not met.

        Later writes, of any kind, remove what has expired.
        """

    def read_records(self, kind: str, keys: Sequence[str] | None = None) -> dict[str, Record]:
        """All or some of the records of one kind that have not expired, by key."""

    def write_record(self, kind: str, key: str, value: bytes, seconds: float | None) -> None:
        """A shorthand, which a backend inherits."""
        self.write_records([Write(kind, key, value, seconds)])


class Inspection(Protocol):
    """Reading, which changes nothing."""

    def counts(self) -> dict[str, Counts]:
        """The counts of each queue that holds a job."""

    def browse(self, queue: str, state: State, offset: int, limit: int) -> list[StoredJob]:
        """A page of jobs, in an order that is stable while the queue does not change.

        Delayed and failed jobs come by `at`, then by id. Ready ones come in the order of
        `reserve`, except that due jobs, expired leases and each group may stand apart.
        """

    def find(self, ids: Sequence[str]) -> list[StoredJob]:
        """Those of the jobs that are stored, in any queue and in any order."""


class Clearing(Protocol):
    """What an operator does to jobs."""

    def remove(self, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        """Delete those of the jobs that are in `state`, never `running`, and return their ids."""

    def revive(self, queue: str, ids: Sequence[str]) -> set[str]:
        """Make those that are failed ready as of now, without attempts, and return their ids."""


class Backend(Leasing, Records, Inspection, Clearing, Protocol):
    """A store. The `queuekit.backends` entry point names a subclass."""

    address: str
    """Where the store is, for people to read: never with a password."""

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        """Check the settings, raising `ConfigError`, and do no I/O."""

    def migrate(self) -> None:
        """Create the store's structures, or bring them up to this release's format."""

    def migration_script(self) -> str:
        """What `migrate` runs on an empty store, for an administrator to apply. May be empty."""

    def diagnose(self) -> list[Finding]:
        """Check the store's version, durability and whatever else is particular to it."""

    def close(self) -> None:
        """Close the connections that the backend opened, and never the caller's own client."""
