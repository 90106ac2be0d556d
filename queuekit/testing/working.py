"""A worker without processes or waiting: one job at a time, through the real worker's decisions."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, cast

from queuekit.contracts import Backend, Reserved, retry
from queuekit.contracts.presence import SIGNAL
from queuekit.contracts.workflow import WORKFLOW_QUEUE
from queuekit.jobs import hooks
from queuekit.jobs.handler import handlers
from queuekit.jobs.running import RunningJob, serving
from queuekit.settings.connections import Connection
from queuekit.testing.calling import Caller
from queuekit.testing.recording import arguments_of
from queuekit.tracking import once
from queuekit.worker.options import Options
from queuekit.worker.protocol import Ending
from queuekit.worker.runner import endings
from queuekit.worker.supervisor.link import Link
from queuekit.worker.supervisor.reporting.joblog import JobLog
from queuekit.worker.supervisor.reporting.recorder import Recorder
from queuekit.worker.supervisor.settling.placing import placed
from queuekit.worker.supervisor.settling.results import Results
from queuekit.worker.supervisor.settling.settler import Settler
from queuekit.worker.supervisor.threads import Threads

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


class Worker:
    """Good for one job."""

    def __init__(self, connection: Connection, clock: Callable[[], float]) -> None:
        self._connection = connection
        self._store: Backend = connection.backend
        self._clock = clock
        self._rules = Options().rules(connection)
        self._results = Results(JobLog(silent=True), Recorder(), keeps_order=True)
        link = Link(connection, cast(Threads, _NoThreads()))
        self._settler = Settler(link, self._results, _all_held, lambda queue: None)

    async def take(self, queue: str, caller: Caller) -> list[Run] | None:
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
        elif self._is_cancelled(job):
            results.cancelled(jobs)
        else:
            runs = await self._run(job, caller)
        await self._settler.flush()
        return runs

    async def _run(self, job: Reserved, caller: Caller) -> list[Run]:
        results, before = self._results, (serving.connection, serving.progress)
        which = job.name, arguments_of(job.name, job.payload)
        attempt = RunningJob(job).attempt
        serving.connection, serving.progress = self._connection.name, self._note_progress
        try:
            if (handler := handlers.get(job.name)) is None:
                raise endings.without_handler(job)
            if traits := handler.traits_lacking(job):
                results.add([placed(job, handler.spec.target, *traits)])
                return []
            value = await caller(handler, job)
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # not pytest's own
            if _test_is_cancelled():
                raise
            ending, outcome = endings.judge(job, self._rules, error, "", self._clock())
            if not self._is_cancelled(job) and ending != "deferred":
                hooks.emit_outcome(ending, outcome, error)
            results.ended(ending, outcome, 0)
            return [Run(*which, ending, attempt, job.id, exception=error)]
        finally:
            serving.connection, serving.progress = before
        if handler.spec.keep_result:
            results.values[job.id] = handler.returned.encode(value)
        if self._is_cancelled(job):
            results.cancelled([job])
        else:
            results.succeeded([job], [0])
        return [Run(*which, "succeeded", attempt, job.id, value)]

    def _is_cancelled(self, job: Reserved) -> bool:
        signals = {key: each.value for key, each in self._store.read_records(SIGNAL).items()}
        self._results.cancellations.update(signals)
        return self._results.cancellations.covers(job)

    def _note_progress(self, job: Reserved, done: float, total: float | None) -> None:
        self._store.settle([], [retry.with_progress(job, self._rules, done, total)])


async def _all_held(jobs: list[Reserved]) -> list[Reserved]:
    return jobs


def _test_is_cancelled() -> bool:
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    return bool(task and task.cancelling())
