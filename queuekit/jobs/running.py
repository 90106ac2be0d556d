"""The job that the calling code runs in."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Real

from queuekit.contracts import Reserved
from queuekit.contracts.retry import read_notes
from queuekit.errors import QueueError

running: ContextVar[Reserved] = ContextVar("queuekit.running")


@dataclass
class Serving:
    """What ties a handler to whatever runs it."""

    connection: str | None = None
    cancelled: set[str] = field(default_factory=set)
    """The ids of the running jobs that have been cancelled."""
    progress: Callable[[Reserved, float, float | None], None] | None = None


serving = Serving()


class RunningJob:
    __slots__ = ("_job",)

    def __init__(self, job: Reserved) -> None:
        self._job = job

    @property
    def id(self) -> str:
        return self._job.id

    @property
    def name(self) -> str:
        return self._job.name

    @property
    def queue(self) -> str:
        return self._job.queue

    @property
    def attempt(self) -> int:
        """1 on the first run. A failure, a crash, a lost lease and `Release` each raise it."""
        return self._job.history.attempts + 1 if self._job.history else 1

    @property
    def failures(self) -> int:
        """The exceptions and timeouts so far, which are what `max_attempts` limits."""
        return read_notes(self._job.history).failures

    @property
    def cancelled(self) -> bool:
        """Whether it has been asked to stop. However it then ends, it is not retried."""
        return self._job.id in serving.cancelled

    def progress(self, done: float, total: float | None = None) -> None:
        """Tell whoever has the job's handle how far it is. This never blocks."""
        for number in (done, 0 if total is None else total):
            if not isinstance(number, int | float | Real) or not math.isfinite(number):
                raise QueueError(f"progress() takes numbers, such as (3, 10), and not {number!r}.")
        if serving.progress:
            serving.progress(self._job, done, total)

    def __repr__(self) -> str:
        return f"<RunningJob {self.name} {self.id} attempt {self.attempt}>"


def current_job() -> RunningJob:
    """The job whose handler is calling."""
    try:
        return RunningJob(running.get())
    except LookupError:
        raise QueueError(
            "current_job() was called outside a job. Dispatch the function instead of calling it."
        ) from None
