"""The heartbeats that workers keep in their store, and the key of the command to restart them."""

import msgspec
from msgspec import Struct

from queuekit.contracts.backend import FORMAT, Records

WORKER = "worker"
"""The kind of the records that hold a `Presence`, keyed by the prefix of that worker's tokens."""
RESTART = "restart"
"""The key of the command whose every new value makes workers replace their runners."""


class Activity(Struct, array_like=True):
    id: str
    name: str
    queue: str
    seconds: float


class Presence(Struct, omit_defaults=True):
    """A live worker, as of its last heartbeat."""

    id: str
    host: str
    pid: int
    started_at: float
    processes: int
    concurrency: int
    queues: list[str]
    """Those given with `--queue`. Empty if it serves every queue."""
    jobs: list[str] = []
    """The names that it has handlers for."""
    running: list[Activity] = []
    """Up to 50 of its running jobs, the longest-running first."""
    beat: float = 5.0
    """The most seconds between its heartbeats."""
    machine: str = ""
    """Equal for workers that see the same process ids."""
    root: str = ""
    """Its project's folder."""
    unserved: float = 0.0
    """Seconds for which it has had no runner to give jobs to."""
    format: int = 1
    """The stored format that it reads and writes. A worker of format 1 does not say."""
    left: list[str] = []
    """The queues that it leaves to other applications."""
    schedules: dict[str, str] = {}
    """By id, a digest of each schedule that its code declares."""

    def serves(self, queue: str) -> bool:
        return queue in self.queues if self.queues else queue not in self.left


def read_presences(store: Records) -> dict[str, tuple[Presence, float]]:
    """Return each worker's last heartbeat and its age, by the prefix of the worker's tokens."""
    return {
        prefix: (msgspec.json.decode(record.value, type=Presence), record.age)
        for prefix, record in store.read_records(WORKER).items()
    }


def live_workers(store: Records) -> list[Presence]:
    return [each for each, age in read_presences(store).values() if age <= 3 * max(each.beat, 5)]


def outdated_workers(store: Records) -> list[Presence]:
    """Return the live workers of an earlier release, which cannot tell that the store migrated."""
    return [each for each in live_workers(store) if each.format < FORMAT]
