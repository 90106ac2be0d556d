"""The job that the calling code runs in."""

from contextvars import ContextVar

from queuekit.contracts import Reserved
from queuekit.contracts.retry import read_notes
from queuekit.errors import QueueError

running: ContextVar[Reserved] = ContextVar("queuekit.running")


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
