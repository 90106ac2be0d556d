"""A job under lease, and the one write in which its holder gives it up."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from queuekit.contracts.history import Block
from queuekit.contracts.job import Attempts, Envelope, State, Wait
from queuekit.contracts.results import Result
from queuekit.contracts.signals import Signal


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
    cancelled: bool = False
    """Whether its holder knows that it is cancelled. A reserve sets this if it already is."""
    counted_until: float = 0
    """If its group has a rate: the time until which this reserve counts against it."""
    unstarted: bool = False
    """Its holder sets this to say that it gives the job up without having started it. The write
    that ends the lease then takes this reserve out of the rate's count."""
    start_by: float = 0
    """The holder's own note of when a job with a rate must have started, on its monotonic clock."""
    ready_at: float = 0
    """The holder's own note of the job's place in its queue, if it needs that."""


class Reservation(Struct):
    """The answer to a reserve."""

    jobs: list[Reserved]
    """In the order in which they should start."""
    wait: float | None
    """Seconds until another reserve may find a job without a new push, release or signal.

    0 if more may be ready now. None if the queue is paused or time alone will make no job ready.
    Jobs that a group's limits hold back count only from when time alone will let them go.
    A store may also ask for a few reserves in vain, to catch up with a group or to forget one.
    """
    waited: Sequence[float] = ()
    """For each of the jobs, the seconds for which it had been ready."""
    now: float = 0
    """If there are jobs: the time on the store's clock up to which `waited` counts."""


class Outcome(Struct, array_like=True, gc=False):
    """What becomes of a leased job that is not simply deleted."""

    job: Reserved
    action: Literal["release", "fail", "keep", "replace", "wait"]
    """Put it back, move it to the failed jobs, only write `attempts` and keep the lease, delete it
    and push `successor` in one step, or make it `waiting`."""
    attempts: Attempts | None = None
    """Replaces the stored attempts. None leaves them as they are."""
    delay: float | None = None
    """For a release: seconds until it is ready again. None gives it back its old place."""
    failure: bool = False
    """It counts against its group's limit on errors, unless the lease is kept."""
    successor: Envelope | None = None
    """Has the job's id and queue, and keeps its signals. Unless it has a `delay`, an `at` or a
    `wait`, it also gets the job's old place. Like any push, it may turn out a duplicate, which is
    not reported."""
    wait: Wait | None = None
    """For a wait. The job gives up its slot and its place. It keeps a key that it still holds, and
    takes none when this wait ends. If its signals weigh enough already, the wait ends at once."""


class Unchanged(Struct, array_like=True, gc=False):
    """A job as inspection has reported it, which is how a settlement must still find it."""

    id: str
    state: State
    at: float
    cancelled: bool
    signals: int
    """How many signals are stored for it."""
    stamp: int = 0
    """`uniqueness.dispatched_at` of its key, which changes if a debounced job replaces it."""


class Settlement(Struct):
    """One write, which is made whole or not at all, in the order of these fields.

    Each list has up to `BATCH_JOBS` entries, and so have `done`, `outcomes` and `removed` together,
    which name each job once. Each list's payloads or values take up to `BATCH_BYTES`, plus one.
    """

    queue: str
    """The queue of the jobs in `done`, `outcomes`, `removed` and `consumed`."""
    done: Sequence[Reserved] = ()
    """Leased jobs to delete, with their signals."""
    removed: Sequence[str] = ()
    """The ids of jobs to delete likewise, which must be stored and not `running`."""
    consumed: Sequence[tuple[str, str]] = ()
    """Signals to delete, each by its job's id and its name. One that is not stored is skipped."""
    outcomes: Sequence[Outcome] = ()
    jobs: Sequence[Envelope] = ()
    """As for `push`, to queues that `queue` reaches. Duplicates are not reported."""
    signals: Sequence[Signal] = ()
    """As for `signal`, to queues that `queue` reaches. Each one's job must be stored before this
    write or by its `jobs`. One for a job that this same write deletes, or finds to be a duplicate,
    is dropped."""
    results: Sequence[Result] = ()
    """With different ids. They are kept under the main queue of `queue`."""
    history: Block | None = None
    """It is kept under the main queue too. A store that has no room for it leaves it out."""
    unchanged: Sequence[Unchanged] = ()
    """Conditions on jobs in `removed`. One that differs in any of these fields is stale. So a job
    can be read and then taken out of a store, without losing what has reached it in between."""

    def refunds(self) -> list[Reserved]:
        """The jobs whose reserves this write takes out of a rate's count."""
        given_up = [*self.done, *(each.job for each in self.outcomes if each.action != "keep")]
        return [job for job in given_up if job.unstarted and job.counted_until]


class Conflicts(Struct):
    """Why a settlement changed nothing. It names every conflict, and not only the first."""

    stale: set[str] = set()
    """The ids whose token is stale, or that cannot be removed."""
    cancelled: set[str] = set()
    """The ids of the other leased jobs that are cancelled, although their `Reserved` says that they
    are not. An outcome that keeps the lease has no such conflict."""
    absent: set[str] = set()
    """The ids of the jobs that were to get a signal, and are not stored."""
    taken: set[str] = set()
    """The ids of the exclusive results that exist already."""

    def __bool__(self) -> bool:
        return bool(self.stale or self.cancelled or self.absent or self.taken)
