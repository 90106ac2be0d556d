"""The operations of a backend: atomic state changes, and no policy.

A backend is synchronous, and safe across threads and forks. It never sends a write twice. It
raises `ConnectionFailed` if a call is known to have changed nothing, and `OutcomeUnknown` if it
may have. It raises `WriteRefused` for data that it will never take, so that the caller can set that
job aside and repeat the call for the others. A call is atomic for each set of queues that reach
each other, and need not be so as a whole.

No call reads or writes an unbounded amount, so none holds up a store's other clients for long.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol, Self

from queuekit.contracts.connection import ConnectionSettings
from queuekit.contracts.history import Block, BlockEntry, HistorySize
from queuekit.contracts.job import Attempts, Envelope, State, StoredJob
from queuekit.contracts.lease import Conflicts, Reservation, Reserved, Settlement
from queuekit.contracts.reports import Counts, Filter, Finding, Page, Record, Survey, Write
from queuekit.contracts.results import KeptResult
from queuekit.contracts.signals import Signal, Signalled

FORMAT = 2
"""The stored format that this release reads and writes."""

SMALL_PAYLOAD = 4096
"""A call that returns small payloads only returns those of up to so many bytes. It may leave out
one that is larger than this together with its headers."""

BATCH_JOBS = 1000
"""No call carries, or asks for, more jobs than this."""

BATCH_BYTES = 1 << 20
"""A push carries at most this much payload, plus one job. `reserve`, `browse` and the scans stop
early rather than return a large multiple of it, but never for the first item."""


class Watcher(Protocol):
    """A subscription to a store's changes. It is only a hint: any of them may be missed."""

    def wait(self, timeout: float) -> set[str] | None:
        """Block until jobs are pushed, released, revived or woken, a slot freed or a queue resumed.

        Returns the queues concerned, the empty set after `timeout` seconds, or None if something
        may have changed and only a survey can tell what, such as a command or the cancellation of a
        leased job. A push behind jobs that are ready, or due earlier, need not be reported.
        """

    def close(self) -> None: ...


class Leasing(Protocol):
    """The path of a job through the store."""

    def push(self, jobs: Sequence[Envelope]) -> dict[str, str]:
        """Store the jobs in turn. An id that its queue already holds, in any state, is skipped.

        Returns the duplicates: for each id whose key another job holds, that job's id.
        """

    def reaches(self, queue: str, other: str) -> bool:
        """Whether one write can change both. It asks no server, and its answer never changes.

        A queue always reaches itself and its side queue, and queues that reach one reach each
        other.
        """

    def reserve(
        self, queue: str, limit: int, token: str, seconds: float, margin: float = 0
    ) -> Reservation:
        """Lease up to `limit` ready jobs under `token`: up to 40 letters and digits, used once.

        Jobs come by priority, then by the time at which they became ready, then by id. First,
        expired leases go back to their old places, with an attempt and a crash added, and due
        jobs become ready as of their due time; of each, a call handles at least `BATCH_JOBS`.
        In a paused queue, nothing changes.

        Within a priority, groups take turns, and the jobs without one count as a group. None gets
        more than its limits allow, where each lease that has not been taken back fills a slot.
        The caller has `margin` seconds to start a job, so a rate counts it for that much longer.
        """

    def renew(self, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        """Make the leases end `seconds` from now, and return the ids whose token is stale.

        A token is good, even if expired, until the job is settled, removed or taken back. The
        caller renews all the jobs that it holds under a token, so they may share one deadline.
        """

    def settle(self, settlement: Settlement) -> Conflicts:
        """Make the whole write or, if there is any conflict, none of it.

        A store that refuses pushes as full still settles, or it could never be drained. It raises
        `BackendFull` only for a write that adds more than it frees, once it is well past its limit.
        Even then, a write without results may add a few hundred bytes for each job that it settles.
        """

    def signal(self, signals: Sequence[Signal]) -> Signalled:
        """Deliver the signals in turn, also when the store refuses pushes as full.

        A job whose wait ends goes where a push at this moment would put it.
        """

    def read_signals(self, queue: str, ids: Sequence[str], cursor: str = "") -> Page[Signal]:
        """Scan the stored signals of these jobs. A first page that is also the last is a snapshot,
        and holds any that are fewer than `BATCH_JOBS` and take less than `BATCH_BYTES`."""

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

    def scan_records(self, kind: str, cursor: str = "") -> Page[tuple[str, Record]]:
        """The same in pages, for a kind that may be large."""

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

    def scan(
        self, queue: str, state: State, only: Filter, limit: int, cursor: str = ""
    ) -> Page[StoredJob]:
        """Search one state for up to `limit` jobs. A call looks at a bounded number of them.

        They come with the greatest `at` first, and then the greatest id. Ready ones do so within
        each priority and group, and due jobs and expired leases may stand apart. Running and
        waiting ones may come in any order.
        """

    def find(self, ids: Sequence[str], *, small: bool = False) -> list[StoredJob]:
        """Those of the jobs that are stored, in any queue and in any order.

        With `small`, only small payloads are read. Without it, the caller asks for few enough.
        """


class Clearing(Protocol):
    """What an operator does to jobs."""

    def cancel(
        self, queue: str, ids: Sequence[str], states: Collection[State], *, terminate: bool = False
    ) -> list[StoredJob]:
        """Mark those of the jobs that are in one of `states`, and return them with small payloads.

        A job that is marked already is returned too. It stays where it is, and keeps the mark until
        it is deleted, which is the core's task. `terminate` is likewise never taken back.
        """

    def remove(self, queue: str, state: State, ids: Sequence[str]) -> set[str]:
        """Delete those of the jobs that are in `state`, never `running`, and return their ids."""

    def revive(self, queue: str, attempts: Mapping[str, Attempts | None]) -> set[str]:
        """Make those of the jobs that a settlement or a push has failed ready as of now, each with
        the attempts that are given for its id, and return their ids.

        In turn, they take their unique keys again. If another job holds the name, one in mode
        `STARTED` goes on without it, and one in any other mode stays failed.
        """

    def end_delay(self, queue: str, ids: Sequence[str]) -> set[str]:
        """Make those of the jobs that are `delayed` due now, and return their ids."""


class Results(Protocol):
    """Reads what settlements have kept. An expired result counts as absent."""

    def read_results(self, ids: Sequence[str], queue: str | None = None) -> list[KeptResult]:
        """Those under this main queue, or under any. The caller asks for few enough."""

    def scan_results(self, cursor: str = "") -> Page[KeptResult]:
        """Those of all queues."""

    def expire_results(self) -> bool:
        """Free the room of some expired results, and say whether there may be more to free."""


class History(Protocol):
    """The blocks that settlements have written. A store that is full drops its oldest ones before
    it refuses a push."""

    def list_history(
        self, limit: int, before: str = "", *, id: str = "", queue: str | None = None
    ) -> list[BlockEntry]:
        """The newest blocks of all queues or of one, newest first. Fewer than `limit` is the end.

        With `before`, only those with a lesser key. With `id`, only those whose range includes it.
        """

    def read_history(self, blocks: Sequence[BlockEntry]) -> dict[str, bytes]:
        """The data of those that are still stored, by key. The caller asks for few enough."""

    def replace_history(self, queue: str, keys: Sequence[str], block: Block | None) -> bool:
        """Delete these blocks and store that one, whose key may be one of theirs.

        If any of them is gone, change nothing and return False.
        """

    def trim_history(self, before: str, most_bytes: int) -> HistorySize:
        """Delete the blocks whose key is less than `before`, and then the oldest ones until at most
        so many bytes are left. It may take several steps. Returns what is left."""

    def history_size(self) -> HistorySize: ...


class Upgrade(Protocol):
    """The core's part in migrating a store. It is given a view that does not check the format."""

    def check(self, store: Records, format: int) -> None:
        """Raise unless a store in this older format may be changed now."""

    def convert(self, store: "Backend") -> None:
        """Rewrite what earlier releases have stored. It can be killed and run again."""


class Backend(Leasing, Records, Inspection, Clearing, Results, History, Protocol):
    """A store. The `queuekit.backends` entry point names a subclass.

    On a store in an older format, each operation but `migrate` and `diagnose` raises a
    `ConfigError` that names `queuekit migrate`.
    """

    address: str
    """Where the store is, for people to read: never with a password."""

    @classmethod
    def from_settings(cls, settings: ConnectionSettings) -> Self:
        """Check the settings, raising `ConfigError`, and do no I/O."""

    def migrate(self, upgrade: Upgrade | None = None) -> None:
        """Create the store's structures, or bring them up to `FORMAT`. It can be run again.

        An older store needs `upgrade`. The backend calls its `check`, makes sure that its own login
        may make every change, runs its numbered migrations, calls `convert`, and only then records
        the new format. On a store that is up to date it calls just `convert`, because producers of
        an earlier release can go on pushing to it.
        """

    def migration_script(self) -> str:
        """What `migrate` runs on an empty store, for an administrator to apply. May be empty."""

    def diagnose(self) -> list[Finding]:
        """Check the store's version, durability and whatever else is particular to it."""

    def close(self) -> None:
        """Close the connections that the backend opened, and never the caller's own client."""
