"""The `sync` connection: a job runs once, where it is dispatched, and its exception propagates."""

from contextvars import copy_context
from typing import Any

from queuekit.contracts import Envelope, Reserved
from queuekit.errors import InvalidJob, suggestion
from queuekit.jobs import hooks
from queuekit.jobs.arguments import Mismatch
from queuekit.jobs.calling import call
from queuekit.jobs.handler import handlers


def run_all(jobs: list[Envelope]) -> None:
    waiting, jobs[:] = list(jobs), []
    for job in waiting:
        running = _run(job)
        if job.name in handlers and handlers[job.name].is_async:
            import asyncio
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as thread:  # this thread may have a loop running
                thread.submit(asyncio.run, running).result()
        else:
            copy_context().run(_finish, running)


async def await_all(jobs: list[Envelope]) -> None:
    import asyncio

    waiting, jobs[:] = list(jobs), []
    for job in waiting:
        if job.name in handlers and handlers[job.name].is_async:
            await asyncio.create_task(_run(job))
        else:
            await asyncio.to_thread(run_all, [job])


def _finish(coroutine: Any) -> None:
    """Drive a coroutine that never suspends."""
    for _ in coroutine.__await__():
        raise AssertionError("a sync handler awaited")


async def _run(envelope: Envelope) -> None:
    if envelope.name not in handlers:
        raise InvalidJob(
            f"The sync connection runs jobs in this process, which has no job {envelope.name!r}. "
            f"Import its module first.{suggestion(envelope.name, handlers)}"
        )
    handler = handlers[envelope.name]
    job = Reserved(envelope.id, envelope.queue, "", envelope.name, envelope.payload)
    try:
        result = call(handler, job)
        if handler.is_async:
            await result
    except Mismatch as error:
        raise InvalidJob(f"{job.name}: {error}") from None
    except Exception as error:
        hooks.emit("failed", job, f"{type(error).__name__}: {error}", error)
        raise
