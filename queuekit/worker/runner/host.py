"""The `Host` that a runner gives to the executor."""

import os
from collections.abc import Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn, TypeVar

from queuekit.contracts import Reserved
from queuekit.contracts.retry import Rules
from queuekit.errors import QueueError
from queuekit.execution import sentry
from queuekit.execution.executor import may_time_out_softly
from queuekit.jobs.handler import handlers
from queuekit.jobs.running import Host, running
from queuekit.jobs.secrets import log_exception
from queuekit.lifecycle.durable.requests import Answer, Question
from queuekit.worker.runner import orm
from queuekit.worker.runner.asking import Asking
from queuekit.worker.runner.channel import Channel
from queuekit.worker.runner.loop import loop_thread
from queuekit.worker.runner.progress import Progress
from queuekit.worker.runner.soft_timeouts import SoftTimeouts

T = TypeVar("T")


class RunnerHost(Host):
    owns_process = True

    def __init__(
        self, connection: str | None, rules: Rules, channel: Channel, concurrency: int
    ) -> None:
        super().__init__(connection, rules)
        self.scopes = orm.keep_connections_alive()
        self.cancelled: set[str] = set()
        """The ids of the running jobs that users have cancelled."""
        self.stopped: dict[tuple[str, str], str] = {}
        """By id and token, why the supervisor has had an async handler cancelled."""
        self.soft_timeouts = SoftTimeouts()
        self.sentry = sentry.Delivery()
        self.forked = False
        """Whether this is a child that a handler has forked, and no longer the runner."""
        self.asking = Asking(channel, concurrency)
        self._progress = Progress(channel)
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    def is_cancelled(self, job: Reserved) -> bool:
        return job.id in self.cancelled

    def note_progress(self, job: Reserved, done: float, total: float | None) -> None:
        self._progress(job, done, total)

    async def ask(self, job: Reserved, request: Any, *, blocking: bool) -> Answer:
        if self.forked:
            raise QueueError("A process that a job has forked cannot use `durable`.")
        question = Question(job.id, job.queue, job.token, request)
        return self.asking.ask(question) if blocking else await self.asking.ask_from_loop(question)

    def why_stopped(self, job: Reserved) -> str:
        return self.stopped.get((job.id, job.token), "")

    def lets_through(self, error: BaseException) -> bool:
        if self.forked:
            _end_child(error)
        return False

    def calling(self, job: Reserved, is_async: bool) -> AbstractContextManager[object]:
        return self._interruptible(job, is_async) if may_time_out_softly(job) else self

    @contextmanager
    def _interruptible(self, job: Reserved, is_async: bool) -> Iterator[None]:
        error = handlers[job.name].soft_timeout_error
        with self, self.soft_timeouts.allowed(job.id, is_async, error):
            yield

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        """End a forked child as it leaves the handler, so that it does not act as the runner."""
        if self.forked:
            _end_child(error)

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return loop_thread().wait_for(coroutine)


def _end_child(error: BaseException | None) -> NoReturn:
    """Exit with the status that Python would give, but run no `atexit` hook."""
    status: object = 1
    try:
        if error is None or isinstance(error, SystemExit):
            status = (error.code if error else None) or 0
        else:
            log_exception(running.get().job, "A process that the job has forked raised")
    finally:
        os._exit(status if isinstance(status, int) else 1)
