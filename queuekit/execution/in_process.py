"""Runs jobs in the caller's own process, for the `sync` connection and `FakeQueue`."""

import sys
import time
from collections.abc import Coroutine
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeVar, cast

from msgspec.structs import replace

from queuekit.contracts import Reserved, retry
from queuekit.contracts.queues import is_side_queue
from queuekit.contracts.retry import Rules
from queuekit.errors import InvalidJob, SoftTimeout, Unwind
from queuekit.execution.executor import execute, is_async
from queuekit.execution.run_result import RunResult
from queuekit.history.finished import Finished
from queuekit.ids import new_id
from queuekit.jobs.handler import handlers
from queuekit.jobs.running import Host
from queuekit.lifecycle import debouncing, previous, side_jobs
from queuekit.lifecycle.durable import requests
from queuekit.lifecycle.ends import Ends
from queuekit.lifecycle.requeuing import with_key_and_group
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

_LEASE = 1e9


class InProcess(Host):
    _callers_loop: "AbstractEventLoop | None" = None

    def __init__(self, connection: str | None, rules: Rules, settler: Settler) -> None:
        super().__init__(connection, rules)
        self.settler = settler

    async def work(self, queue: str, *, blocking: bool) -> list[tuple[Reserved, RunResult]] | None:
        """Reserve, run and settle a queue's next job, as a worker would.

        Returns None if no job is ready. Otherwise it returns a list with the job and its result,
        which is empty if the job was a side job or did not run.
        """
        store = self.settler.store
        if not (jobs := store.reserve(queue, 1, new_id(), _LEASE).jobs):
            return None
        if is_side_queue(queue):
            side_jobs.run(self.settler, jobs)
            return []
        if jobs[0].cancelled or debouncing.outdated(store, debouncing.doubtful(jobs)):
            jobs[0].unstarted = True
            self.settler.settle(Ends([Finished("cancelled", jobs)]))
            return []
        started, began = self.now(), time.monotonic()
        job, result = await self._run_with_previous(jobs[0], blocking)
        ends = self._ends(job, result, started, time.monotonic() - began)
        if self.settler.settle(ends).cancelled:
            result = replace(result, cancelled=True)
        return [] if result.ending in ("requeued", "expired") else [(job, result)]

    async def _run_with_previous(self, job: Reserved, blocking: bool) -> tuple[Reserved, RunResult]:
        if previous.takers([job]):
            limit = configuration().connection(self.connection).max_payload
            filled = previous.fill_in(self.settler.store, [job], limit)[job.id]
            if isinstance(filled, str):
                outcome = retry.after_failure(job, self.rules, self.now(), filled, fatal=True)
                return job, RunResult("failed", outcome=outcome, exception=InvalidJob(filled))
            job = filled
        return job, await self.run(job, blocking=blocking)

    def _ends(self, job: Reserved, result: RunResult, started: float, seconds: float) -> Ends:
        if result.outcome:
            return Ends([], [retry.timed(result.outcome, started, seconds, "")])
        if result.key_and_group:
            return Ends(
                [], [with_key_and_group(job, handlers[job.name].spec.target, *result.key_and_group)]
            )
        if result.ending == "expired":
            return Ends([Finished("expired", [job])])
        values = {job.id: result.kept} if result.kept else {}
        return Ends([Finished("succeeded", [job], [started], [seconds])], [], values)

    def is_cancelled(self, job: Reserved) -> bool:
        return any(each.cancelled for each in self.settler.store.find([job.id], small=True))

    def note_progress(self, job: Reserved, done: float, total: float | None) -> None:
        self.settler.settle(Ends([], [retry.with_progress(job, done, total)]))

    async def ask(self, job: Reserved, request: Any, *, blocking: bool) -> requests.Answer:
        question = requests.Question(job.id, job.queue, job.token, request)
        return requests.answer(self.settler.store, [question])[0]

    async def run(self, job: Reserved, *, blocking: bool) -> RunResult:
        """Run a job. If `blocking`, this never suspends, and otherwise it leaves the loop free."""
        context = self.new_context()
        if blocking and is_async(job):
            return context.run(lambda: self.wait_for(self._execute_from_loop(job)))
        if blocking:
            return context.run(execute, job, self)  # type: ignore[no-any-return]
        import asyncio

        self._callers_loop = asyncio.get_running_loop()
        return await asyncio.create_task(self._execute_from_loop(job), context=context)

    async def _execute_from_loop(self, job: Reserved) -> RunResult:
        import asyncio

        if is_async(job):
            work = execute(job, self)
        elif asgiref := _asgiref_under_django():
            work = asgiref.sync_to_async(execute)(job, self)
        else:
            work = asyncio.to_thread(execute, job, self)
        return cast(RunResult, await work)

    def new_context(self) -> Context:
        return copy_context()

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        import asyncio

        if self._callers_loop:
            return asyncio.run_coroutine_threadsafe(coroutine, self._callers_loop).result()
        if asyncio._get_running_loop():  # This thread's loop is blocked by the caller.
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as thread:
                return thread.submit(copy_context().run, asyncio.run, coroutine).result()
        if asgiref := _asgiref_under_django():
            return asgiref.async_to_sync(_await)(coroutine)  # type: ignore[no-any-return]
        return self.run_on_own_loop(coroutine)

    def run_on_own_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        import asyncio

        # With a factory, the thread's current loop stays the one that the caller has set.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(coroutine)

    def lets_through(self, error: BaseException) -> bool:
        """Whether the error is for the caller: Ctrl-C, a test framework's, or its cancellation."""
        asyncio = sys.modules.get("asyncio")
        if asyncio and isinstance(error, asyncio.CancelledError):
            task = asyncio.current_task() if asyncio._get_running_loop() else None
            return bool(task and task.cancelling())
        return not isinstance(
            error, Exception | SystemExit | SoftTimeout | Unwind | BaseExceptionGroup
        )


async def _await(coroutine: Coroutine[Any, Any, T]) -> T:
    return await coroutine


def _asgiref_under_django() -> Any:
    """Return `asgiref.sync` if Django is in use.

    It runs the ORM's calls on the thread that has the caller's database connections.
    """
    return sys.modules.get("asgiref.sync") if "django.db" in sys.modules else None
