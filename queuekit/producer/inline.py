"""The `sync` connection: a job runs once, where it is dispatched, and its exception propagates."""

from collections.abc import Iterator
from contextvars import copy_context
from functools import cache
from typing import Any

from queuekit.contracts import BATCH_JOBS, Backend, Envelope, Reserved
from queuekit.contracts.presence import CANCEL, SIGNAL
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import WORKFLOW_QUEUE, read_opening
from queuekit.errors import InvalidJob, suggestion
from queuekit.jobs import hooks
from queuekit.jobs.arguments import Mismatch
from queuekit.jobs.calling import call
from queuekit.jobs.handler import handlers
from queuekit.jobs.secrets import Secrets, log_exception
from queuekit.tracking.cancelling import batches_around
from queuekit.tracking.concluding import Ending, conclude
from queuekit.tracking.results import Result


@cache
def store() -> Backend:
    """Holds results and batches, and for a moment the jobs that a workflow dispatches next."""
    from queuekit.memory import MemoryBackend

    return MemoryBackend()


def run_all(jobs: list[Envelope]) -> None:
    for job in _with_what_follows(jobs):
        _run_here(job)


async def await_all(jobs: list[Envelope]) -> None:
    import asyncio

    for job in _with_what_follows(jobs):
        if job.name in handlers and handlers[job.name].is_async:
            await asyncio.create_task(_run(job))
        else:
            await asyncio.to_thread(_run_here, job)


def _with_what_follows(jobs: list[Envelope]) -> Iterator[Any]:
    waiting: list[Any] = list(jobs)
    jobs.clear()
    followed = any(job.headers or job.queue == WORKFLOW_QUEUE for job in waiting)
    while waiting:
        yield from sorted(waiting, key=lambda job: job.queue != WORKFLOW_QUEUE)
        waiting = []
        for queue in store().counts() if followed else ():
            for state in ("ready", "delayed"):
                found = store().browse(queue, state, 0, BATCH_JOBS)
                removed = store().remove(queue, state, [job.id for job in found])
                waiting += [job for job in found if job.id in removed]


def _run_here(job: Envelope) -> None:
    running = _run(job)
    if job.name in handlers and handlers[job.name].is_async:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:  # this thread may have a loop running
            thread.submit(asyncio.run, running).result()
    else:
        copy_context().run(_finish, running)


def _finish(coroutine: Any) -> None:
    """Drive a coroutine that never suspends."""
    for _ in coroutine.__await__():
        raise AssertionError("a sync handler awaited")


async def _run(envelope: Envelope) -> None:
    if envelope.queue == WORKFLOW_QUEUE:
        return conclude(store(), [], [read_opening(envelope.payload)])
    if envelope.name not in handlers:
        raise InvalidJob(
            f"The sync connection runs jobs in this process, which has no job {envelope.name!r}. "
            f"Import its module first.{suggestion(envelope.name, handlers)}"
        )
    handler, headers = handlers[envelope.name], read_headers(envelope.headers)
    job = Reserved(
        envelope.id, envelope.queue, "", envelope.name, envelope.payload, envelope.headers
    )
    result = Result(job.name, job.queue, "failed", error="It did not finish.")
    try:
        if (around := batches_around(job)) and store().read_records(
            SIGNAL, [CANCEL + id for id in around]
        ):
            result.fate = "cancelled"
            return None
        value = call(handler, job)
        value = await value if handler.is_async else value
        result.fate = "succeeded"
        if headers.keep:
            result.value, result.error = handler.returned.encode(value)
    except Mismatch as error:
        raise InvalidJob(f"{job.name}: {error}") from None
    except Exception as error:
        result.fate, result.error = "failed", Secrets(job).scrub(f"{type(error).__name__}: {error}")
        hooks.emit("failed", job, result.error, error)
        if not headers.member:
            raise
        log_exception(job, "%s failed. Its batch goes on.", job.name)
    finally:
        if headers.followed:
            conclude(store(), [Ending(job.id, headers, result)])
    return None
