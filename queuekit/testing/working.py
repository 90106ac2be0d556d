"""A worker without processes or waiting: one job at a time, through the real worker's decisions."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, TypeVar, cast

from queuekit.contracts import Backend, Reserved, retry
from queuekit.contracts.presence import SIGNAL
from queuekit.contracts.workflow import WORKFLOW_QUEUE
from queuekit.execution.in_process import InProcess
from queuekit.execution.results import Ending
from queuekit.jobs.handler import handlers
from queuekit.lifecycle import once
from queuekit.settings.connections import Connection
from queuekit.testing.recording import arguments_of
from queuekit.transactions import callers
from queuekit.worker.options import Options
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.reporting.joblog import JobLog
from queuekit.worker.supervisor.reporting.recorder import Recorder
from queuekit.worker.supervisor.settling.placing import placed
from queuekit.worker.supervisor.settling.results import Results
from queuekit.worker.supervisor.settling.settler import Settler
from queuekit.worker.supervisor.threads import Threads

T = TypeVar("T")

_LEASE = 1e9
_tokens = (f"test{number}" for number in count())


@dataclass(frozen=True)
class Run:
    """One run of a handler."""

    name: str
    arguments: dict[str, Any]
    outcome: Literal["succeeded"] | Ending
    attempt: int
    id: str = field(repr=False)
    value: Any = None
    exception: BaseException | None = None


class _NoThreads:
    async def run(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


class Worker(InProcess):
    """Good for one job. In a sync test, async handlers share `loop`, as they do in a runner."""

    def __init__(
        self, connection: Connection, clock: Callable[[], float], loop: asyncio.Runner
    ) -> None:
        super().__init__(connection.name, Options().rules(connection))
        self._store: Backend = connection.backend
        self._clock = clock
        self._loop = loop
        self._results = Results(JobLog(silent=True), Recorder(), keeps_order=True)
        link = Link(connection, cast(Threads, _NoThreads()))
        self._settler = Settler(link, self._results, _all_held, lambda queue: None)

    async def take(self, queue: str, *, blocking: bool) -> list[Run] | None:
        """The queue's next job, if it has one. Not every job needs a run."""
        results, store = self._results, self._store
        if not (jobs := store.reserve(queue, 1, next(_tokens), _LEASE).jobs):
            return None
        job, runs = jobs[0], []
        if job.name in handlers:
            results.specs[job.name] = handlers[job.name].spec
        if queue == WORKFLOW_QUEUE:
            results.followed.add(jobs, [])
        elif once.repeats(store, once.guarded(jobs)):
            results.plain.add(jobs, [])
        elif self.is_cancelled(job):
            results.cancelled(jobs)
        else:
            runs = await self._run_and_note(job, blocking)
        await self._settler.flush()
        return runs

    async def _run_and_note(self, job: Reserved, blocking: bool) -> list[Run]:
        results, result = self._results, await self.run(job, blocking=blocking)
        if result.ending == "unplaced":
            assert result.place
            results.add([placed(job, handlers[job.name].spec.target, *result.place)])
            return []
        cancelled = self.is_cancelled(job)
        if result.ending != "succeeded":
            assert result.outcome
            results.ended(result.ending, result.outcome, 0)
        elif cancelled:
            results.cancelled([job])
        elif result.kept:
            results.returned(job, 0, *result.kept)
        else:
            results.succeeded([job], [0])
        attempt = job.attempts.count + 1 if job.attempts else 1
        which = job.name, arguments_of(job.name, job.payload)
        return [Run(*which, result.ending, attempt, job.id, result.value, result.exception)]

    def now(self) -> float:
        return self._clock()

    def is_cancelled(self, job: Reserved) -> bool:
        signals = {key: each.value for key, each in self._store.read_records(SIGNAL).items()}
        self._results.cancellations.update(signals)
        return self._results.cancellations.covers(job)

    def note_progress(self, job: Reserved, done: float, total: float | None) -> None:
        self._store.settle([], [retry.with_progress(job, self.rules, done, total)])

    def new_context(self) -> Context:
        """What a handler dispatches does not belong to a session that the test has open."""
        context = copy_context()
        context.run(callers.forget)
        return context

    def run_on_own_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._loop.run(coroutine, context=copy_context())


async def _all_held(jobs: list[Reserved]) -> list[Reserved]:
    return jobs
