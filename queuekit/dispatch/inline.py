"""The `sync` connection: a job runs once, where it is dispatched, and its exception propagates."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from queuekit.contracts import Backend, Envelope, Reserved, Wait
from queuekit.contracts.queues import SCHEDULES, is_internal, main_queue
from queuekit.contracts.retry import Rules
from queuekit.contracts.spec import read_headers
from queuekit.errors import InvalidJob, suggestion
from queuekit.execution import RunResult, finish
from queuekit.execution.in_process import InProcess
from queuekit.history.upkeep import WithoutWorker
from queuekit.jobs.arguments import Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.secrets import log_exception
from queuekit.lifecycle import cancelling, starting
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration

if TYPE_CHECKING:
    from queuekit.memory import MemoryBackend

_own_store: ContextVar[Backend] = ContextVar("queuekit.own_store")


class _Sync(InProcess):
    has_store = False


@cache
def shared_store() -> "MemoryBackend":
    """Holds results, history and schedules, but none of the application's jobs."""
    from queuekit.memory import MemoryBackend

    return MemoryBackend()


@cache
def _upkeep(shared: Backend) -> WithoutWorker:
    return WithoutWorker(shared)


def store() -> Backend:
    """Return the store of the dispatch that is running, or else the shared one.

    Each dispatch keeps its jobs in a store of its own, so that it never runs those of another.
    """
    return _own_store.get(None) or shared_store()


def run_all(jobs: list[Envelope]) -> None:
    finish(await_all(jobs, blocking=True))


async def await_all(jobs: list[Envelope], *, blocking: bool = False) -> None:
    """Take the jobs off the list, and run them and all that follows from them."""
    given = [job for job in jobs if main_queue(job.queue) != SCHEDULES]
    if len(given) < len(jobs):  # Schedules can be listed, but nothing ticks them.
        shared_store().push([job for job in jobs if main_queue(job.queue) == SCHEDULES])
    jobs.clear()
    for unit, is_workflow in starting.units(given):
        for some in [starting.started(unit)] if is_workflow else ([job] for job in unit):
            await _run_to_the_end(some, blocking)


async def _run_to_the_end(jobs: Sequence[Envelope], blocking: bool) -> None:
    from queuekit.history.packing import packer
    from queuekit.memory.sharing import SharingResults

    own, connection = SharingResults(shared_store()), configuration().connection("sync")
    own.push([at_once(job) for job in jobs])
    pack = _upkeep(shared_store()).around(packer(connection), connection.history)
    # With no specs, nothing is dispatched for a failure, which reaches the caller instead.
    host = _Sync("sync", Rules(), Settler(own, pack, {}))
    token, raised = _own_store.set(own), None
    try:
        while queues := sorted(queue for queue, wait in own.survey().waits.items() if not wait):
            for job, result in await host.work(queues[0], blocking=blocking) or ():
                error = _exception(job, result)
                raised = error if raised is None else raised
                if result.outcome:  # No retry can come, so the workflow need not wait for one.
                    cancelling.forget(host.settler, own.find([job.id], small=True))
    finally:
        _own_store.reset(token)
    if raised is not None:
        raise raised


def at_once(job: Envelope) -> Envelope:
    """The job without its delay, key and group, none of which apply here."""
    if job.name not in handlers and not is_internal(job.queue):
        raise InvalidJob(
            f"The sync connection runs jobs in this process, which has no job {job.name!r}. "
            f"Import its module first.{suggestion(job.name, handlers)}"
        )
    wait = job.wait and Wait(job.wait.weight)
    return replace(job, delay=0, at=None, key="", group="", wait=wait)


def _exception(job: Reserved, result: RunResult) -> BaseException | None:
    """Return the exception to raise in the code that dispatched the job, if any.

    That of a batch's member or of a durable call is only logged, because its workflow goes on.
    """
    if not result.outcome or result.ending == "waiting":
        return None
    if (error := result.exception) is None or isinstance(error, Mismatch):
        return InvalidJob(f"{job.name}: {error or result.error}")
    place = read_headers(job.headers).place
    if not (place and (place.batch or place.caller) and isinstance(error, Exception)):
        return error
    try:
        raise error
    except Exception:
        log_exception(
            job, "%s failed. Its %s goes on.", job.name, "batch" if place.batch else "caller"
        )
    return None
