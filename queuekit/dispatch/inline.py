"""The `sync` connection: a job runs once, where it is dispatched, and its exception propagates."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache

from queuekit.contracts import Backend, Envelope, Reserved
from queuekit.contracts.presence import CANCEL, SIGNAL
from queuekit.contracts.retry import Rules
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import WORKFLOW_QUEUE, read_opening
from queuekit.errors import InvalidJob, suggestion
from queuekit.execution import finish
from queuekit.execution.in_process import InProcess
from queuekit.jobs.arguments import Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.secrets import log_exception
from queuekit.lifecycle.cancelling import batches_around
from queuekit.lifecycle.concluding import Ending, conclude
from queuekit.lifecycle.results import Result

_following: ContextVar[list[Envelope]] = ContextVar("queuekit.following")
"""The steps and callbacks that the dispatch under way has yet to run."""


class _Sync(InProcess):
    has_store = False


@cache
def store() -> Backend:
    """Holds results and batches, but no jobs."""
    from queuekit.memory import MemoryBackend

    class Store(MemoryBackend):
        def push_next(self, jobs: Sequence[Envelope]) -> None:
            """Each dispatch runs its own workflow, also while others are under way."""
            if (following := _following.get(None)) is None:
                run_all(list(jobs))
            else:
                following += jobs

    return Store()


def run_all(jobs: list[Envelope]) -> None:
    finish(await_all(jobs, blocking=True))


async def await_all(jobs: list[Envelope], *, blocking: bool = False) -> None:
    """Take the jobs off the list, and run them and all that follows from them."""
    following = list(jobs)
    jobs.clear()
    token = _following.set(following)
    try:
        while following:
            # A batch is opened first, so that its members can add to it and cancel it.
            due = sorted(following, key=lambda job: job.queue != WORKFLOW_QUEUE)
            following.clear()
            for job in due:
                await _run(job, blocking)
    finally:
        _following.reset(token)


async def _run(envelope: Envelope, blocking: bool) -> None:
    if envelope.queue == WORKFLOW_QUEUE:
        return conclude(store(), [], [read_opening(envelope.payload)])
    if envelope.name not in handlers:
        raise InvalidJob(
            f"The sync connection runs jobs in this process, which has no job {envelope.name!r}. "
            f"Import its module first.{suggestion(envelope.name, handlers)}"
        )
    headers = read_headers(envelope.headers)
    job = Reserved(
        envelope.id, envelope.queue, "", envelope.name, envelope.payload, envelope.headers
    )
    kept = Result(job.name, job.queue, "failed", error="It did not finish.")
    try:
        if _is_cancelled(job):
            kept.fate = "cancelled"
            return None
        result = await _Sync("sync", Rules()).run(job, blocking=blocking)
        if result.exception is not None:
            kept.error = result.error
            raise result.exception
        kept.fate = "succeeded"
        kept.value, kept.error = result.kept or (b"", "")
    except Mismatch as error:
        raise InvalidJob(f"{job.name}: {error}") from None
    except Exception:
        if not headers.member:
            raise
        log_exception(job, "%s failed. Its batch goes on.", job.name)
    finally:
        if headers.followed:
            conclude(store(), [Ending(job.id, headers, kept)])
    return None


def _is_cancelled(job: Reserved) -> bool:
    batches = batches_around(job)
    return bool(batches and store().read_records(SIGNAL, [CANCEL + id for id in batches]))
