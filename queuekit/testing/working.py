"""A worker without processes or waiting: one job at a time, through the real worker's decisions."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from queuekit.contracts import Reserved
from queuekit.execution.in_process import InProcess
from queuekit.execution.run_result import Ending, RunResult
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import Connection
from queuekit.testing.recording import arguments_of
from queuekit.transactions import callers
from queuekit.worker.options import Options

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """One run of a handler."""

    name: str
    arguments: dict[str, Any]
    outcome: Literal["succeeded", "cancelled"] | Ending
    attempt: int
    id: str = field(repr=False)
    value: Any = None
    exception: BaseException | None = None


class Worker(InProcess):
    """Runs one job. In a sync test, async handlers share `loop`, as they do in a runner."""

    def __init__(
        self, connection: Connection, clock: Callable[[], float], loop: asyncio.Runner
    ) -> None:
        rules = Options().rules(connection)
        super().__init__(connection.name, rules, Settler(connection.backend))
        self._clock = clock
        self._loop = loop

    async def take(self, queue: str, *, blocking: bool) -> list[Run] | None:
        """Run the queue's next job, and return its run in a list, or None if no job is ready.

        The list is empty for a job that needed no run.
        """
        runs = await self.work(queue, blocking=blocking)
        return None if runs is None else [_run_of(*each) for each in runs]

    def now(self) -> float:
        return self._clock()

    def new_context(self) -> Context:
        """Return a context in which a handler's dispatches do not join the test's open session."""
        context = copy_context()
        context.run(callers.forget)
        return context

    def run_on_own_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._loop.run(coroutine, context=copy_context())


def _run_of(job: Reserved, result: RunResult) -> Run:
    assert result.ending != "expired" and result.ending != "requeued"
    attempt = job.attempts.count + 1 if job.attempts else 1
    outcome = "cancelled" if result.cancelled else result.ending
    arguments = arguments_of(job.name, job.payload)
    return Run(job.name, arguments, outcome, attempt, job.id, result.value, result.exception)
