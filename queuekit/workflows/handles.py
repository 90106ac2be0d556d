"""What the dispatch of a workflow returns."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from queuekit.contracts.batching import chunks
from queuekit.contracts.workflow import BATCH
from queuekit.dispatch.handle import Handle, cancel_everywhere, in_outbox, store_of, tidy_id
from queuekit.errors import InvalidJob, JobFailed
from queuekit.jobs.options import Duration
from queuekit.lifecycle import batch_state, batches, cancelling
from queuekit.lifecycle.batch_state import Summary
from queuekit.lifecycle.cancelling import UNFINISHED
from queuekit.lifecycle.settler import Settler
from queuekit.lifecycle.status import Status
from queuekit.settings.connections import configuration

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
        """`waiting` until its turn, and then `running` until every member has ended."""
        summary = self._summary()
        return summary.state if summary else "unknown"

    def progress(self) -> BatchProgress:
        summary = self._summary() or Summary("waiting", 0, 0, 0, 0)
        return BatchProgress(summary.total, summary.succeeded, summary.failed, summary.cancelled)

    def cancel(self, *, terminate: bool = False) -> bool:
        """Keep its members from starting, and tell or `terminate` the running ones.

        Returns whether there was anything to cancel.
        """
        in_store = partial(cancelling.cancel_batch, Settler(store_of(self.connection)), self.id)
        return cancel_everywhere(self, in_store, terminate=terminate)

    def _summary(self) -> Summary | None:
        store = store_of(self.connection)
        if summary := batches.summary(store, self.id):
            return summary
        if (row := in_outbox(self.connection, self.id)) and row.name == BATCH:
            with suppress(*batch_state.DAMAGE):
                return Summary("running", batch_state.read_plan(row.payload).members.size, 0, 0, 0)
        return batches.summary(store, self.id)  # It may just have arrived.


class StepHandle(Handle[R]):
    """A job that starts only once the steps before it have succeeded."""

    steps: Sequence[Any] = ()
    """The handles of all the steps of its chain."""
    position: int = 0

    def __repr__(self) -> str:
        return f"<StepHandle {self.name} {self.id}>"

    def _raise_if_held_up(self) -> None:
        reached = _current_step(self.steps[: self.position])
        if reached and reached[1] in ("failed", "cancelled", "expired"):
            raise JobFailed(f"{self.name} will not run: an earlier step is {reached[1]}.")


def _current_step(steps: Sequence[Any]) -> tuple[int, Status] | None:
    """Return the index and status of the first stored step that has not succeeded, if any.

    All steps are stored from the start, so a chain that advances meanwhile cannot be missed.
    """
    if not steps:
        return None
    store = store_of(steps[0].connection)
    found = (store.find([step.id for step in some], small=True) for some in chunks(steps))
    stored = {job.id for jobs in found for job in jobs}
    for index, step in enumerate(steps):
        if step.id in stored and (status := step.status()) not in ("succeeded", "unknown"):
            return index, status
    return None


class ChainHandle(Struct):
    steps: list[Any]
    """A handle for each job and batch, also of the chains inside it."""

    @property
    def id(self) -> str:
        """The id of the last step."""
        return str(self.steps[-1].id)

    def status(self) -> Status:
        """Return the status of the step that the chain has reached."""
        if reached := _current_step(self.steps):
            return reached[1]
        # The steps are all gone, or all still in the outbox.
        last: Status = self.steps[-1].status()
        return self.steps[0].status() if last in UNFINISHED else last

    def cancel(self, *, terminate: bool = False) -> bool:
        """Cancel the current step and all that follow it. Return whether any was cancelled."""
        if self.status() not in UNFINISHED:
            return False
        index, _ = _current_step(self.steps) or (0, "")
        # If this step has ended in the meantime, the next one is cancelled instead.
        return any(step.cancel(terminate=terminate) for step in self.steps[index:])

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the result of the last step."""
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
