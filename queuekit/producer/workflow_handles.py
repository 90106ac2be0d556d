"""What the dispatch of a workflow returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from queuekit.errors import InvalidJob, JobFailed
from queuekit.jobs.options import Duration
from queuekit.producer.handle import Handle, store_of, tidy_id
from queuekit.settings.connections import configuration
from queuekit.tracking import cancelling
from queuekit.tracking.status import Status
from queuekit.tracking.tallies import Tally

R = TypeVar("R", covariant=True)


class BatchProgress(NamedTuple):
    total: int
    succeeded: int
    failed: int
    cancelled: int

    @property
    def done(self) -> int:
        return self.succeeded + self.failed + self.cancelled

    @property
    def pending(self) -> int:
        return self.total - self.done


class BatchHandle(Struct):
    id: str
    connection: str

    def status(self) -> Status:
        """`running` until every member has ended. `unknown` before it starts, or once pruned."""
        tally = cancelling.read_batch(store_of(self.connection), self.id)
        return "unknown" if tally is None else tally.fate or "running"

    def progress(self) -> BatchProgress:
        tally = cancelling.read_batch(store_of(self.connection), self.id) or Tally()
        return BatchProgress(tally.total, tally.succeeded, tally.failed, tally.cancelled)

    def cancel(self) -> bool:
        """Keep its waiting members from starting, and tell the running ones."""
        return cancelling.cancel_batch(store_of(self.connection), self.id)


class StepHandle(Handle[R]):
    """A job that is stored only once the steps before it have succeeded."""

    before: Sequence[Any] = ()

    def _may_come(self) -> bool:
        for step in self.before:
            status = step.status()
            if status in ("failed", "cancelled"):
                raise JobFailed(f"{self.name} will not run: an earlier step is {status}.")
            if status in ("ready", "delayed", "running"):
                return True
        return self.status() != "unknown"


class ChainHandle(Struct):
    steps: list[Any]
    """A handle for each step."""

    def __post_init__(self) -> None:
        for index, step in enumerate(self.steps):
            if isinstance(step, StepHandle):
                step.before = self.steps[:index]

    @property
    def id(self) -> str:
        """That of its last step."""
        return str(self.steps[-1].id)

    def status(self) -> Status:
        """That of the step that it has come to."""
        status: Status = "unknown"
        for step in self.steps:
            if (status := step.status()) not in ("succeeded", "unknown"):
                break
        return status

    def cancel(self) -> bool:
        """Cancel the step that it has come to, after which no other follows."""
        return any([step.cancel() for step in self.steps])  # noqa: C419

    def result(self, timeout: Duration | None = None) -> Any:
        """That of its last step."""
        return self._last().result(timeout)

    async def aresult(self, timeout: Duration | None = None) -> Any:
        return await self._last().aresult(timeout)

    def _last(self) -> Any:
        if isinstance(self.steps[-1], BatchHandle):
            raise InvalidJob(
                "This chain ends in a batch, which has no result. Ask for its status()."
            )
        return self.steps[-1]


def find_batch(id: str, *, connection: str | None = None) -> BatchHandle:
    """The handle of a batch by its id. If there is no such batch, its status is `unknown`."""
    return BatchHandle(tidy_id(id), configuration().connection(connection).name)
