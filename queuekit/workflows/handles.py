"""What the dispatch of a workflow returns."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from msgspec import DecodeError, Struct

from queuekit.contracts.workflow import Opening, read_opening
from queuekit.dispatch.handle import Handle, in_outbox, store_of, tidy_id
from queuekit.errors import InvalidJob, JobFailed
from queuekit.jobs.options import Duration
from queuekit.lifecycle import cancelling
from queuekit.lifecycle.status import UNFINISHED, Status
from queuekit.lifecycle.tallies import Tally
from queuekit.settings.connections import configuration

R = TypeVar("R", covariant=True)

_PASSED = ("succeeded", "unknown")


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
        tally = self._tally()
        return "unknown" if tally is None else tally.fate or "running"

    def progress(self) -> BatchProgress:
        tally = self._tally() or Tally()
        return BatchProgress(tally.total, tally.succeeded, tally.failed, tally.cancelled)

    def cancel(self) -> bool:
        """Keep its waiting members from starting, and tell the running ones."""
        coming = bool(self._in_outbox())
        return cancelling.cancel_batch(store_of(self.connection), self.id, on_its_way=coming)

    def _tally(self) -> Tally | None:
        store = store_of(self.connection)
        if tally := cancelling.read_batch(store, self.id):
            return tally
        if opening := self._in_outbox():
            return Tally(opening.size or None)
        return cancelling.read_batch(store, self.id)  # it may just have arrived

    def _in_outbox(self) -> Opening | None:
        if parcel := in_outbox(self.connection, self.id):
            with suppress(DecodeError):  # it is a job's parcel
                return read_opening(parcel.payload)
        return None

    def _stage(self) -> Status:
        """Its status, which is not `succeeded` until the next step is stored."""
        if (tally := self._tally()) is None:
            return "unknown"
        return "running" if "succeeded" in tally.due else tally.fate or "running"


class StepHandle(Handle[R]):
    """A job that is stored only once the steps before it have succeeded."""

    before: Sequence[Any] = ()

    def __repr__(self) -> str:
        return f"<StepHandle {self.name} {self.id}>"

    def _stage(self) -> Status:
        """Its status, which is not `succeeded` until the next step is stored."""
        seen = self._sighting()
        return "running" if seen.status == "succeeded" and seen.job else seen.status

    def _dispatched_as(self) -> list[str]:
        return [self.id, *(step.id for step in self.before)]

    def _may_come(self) -> bool:
        _, status = _reached(self.before)
        if status in ("failed", "cancelled"):
            raise JobFailed(f"{self.name} will not run: an earlier step is {status}.")
        return status not in _PASSED or self.status() != "unknown"


def _reached(steps: Sequence[Any]) -> tuple[int, Status]:
    """The step that a chain has come to. Each is stored before the last is gone, so a search from
    the start cannot be overtaken."""
    status: Status = "unknown"
    for index, step in enumerate(steps):
        if (status := step._stage()) not in _PASSED:
            return index, status
    return len(steps), status


class ChainHandle(Struct):
    steps: list[Any]
    """A handle for each job and batch, also of the chains inside it."""

    @property
    def id(self) -> str:
        """That of its last step."""
        return str(self.steps[-1].id)

    def status(self) -> Status:
        """That of the step that it has come to."""
        return _reached(self.steps)[1]

    def cancel(self) -> bool:
        """Cancel the step that it has come to, after which no other follows."""
        index, status = _reached(self.steps)
        if status not in UNFINISHED:
            return False
        later = self.steps[index + 1 :]
        cancelling.cancel_later_steps(store_of(self.steps[0].connection), [s.id for s in later])
        return any(step.cancel() for step in self.steps[index:]) or bool(later)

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
