"""Where a job is, by its id."""

from typing import Literal

from msgspec import Struct

from queuekit.contracts import Backend, StoredJob
from queuekit.lifecycle import results
from queuekit.lifecycle.results import Result

Status = Literal["ready", "delayed", "running", "failed", "succeeded", "cancelled", "unknown"]
UNFINISHED = ("ready", "delayed", "running")


class Sighting(Struct):
    job: StoredJob | None
    result: Result | None

    @property
    def status(self) -> Status:
        """A result is written a moment before its job is deleted."""
        if self.result and not (self.job and self.result.fate == "failed"):
            return self.result.fate
        return self.job.state if self.job else "unknown"


def look_up(store: Backend, id: str) -> Sighting:
    """In the order in which a job travels, so that one on the move is not missed."""
    jobs = [job for job in store.find([id]) if job.queue[0] != "@"]
    return Sighting(jobs[0] if jobs else None, results.read(store, [id]).get(id))
