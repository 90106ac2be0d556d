"""One call's jobs on their way to their stores, and what is left of them if that fails."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from queuekit.contracts import Envelope
from queuekit.dispatch import inline, sender, shared_commits
from queuekit.dispatch.handle import Handle, answer
from queuekit.errors import QueueError
from queuekit.jobs import tracing
from queuekit.settings.connections import Connection

if TYPE_CHECKING:
    from queuekit.transactions.psycopg import Direct

interceptor: Callable[[], Callable[["Dispatch"], None]] | None = None
"""Set only while queuekit imports the application. It is called as each dispatch begins, and what
it returns is called in place of sending the jobs."""


class Dispatch:
    __slots__ = ("_answer", "_instead", "direct", "handles", "span", "unsent")

    def __init__(self, answer: Any) -> None:
        self._answer = answer
        """What the caller gets once all are stored."""
        self.handles: list[Handle[Any]] = []
        self.unsent: dict[Connection, list[Envelope]] = {}
        self.direct: tuple[Direct, ...] = ()
        """Jobs to write on a psycopg connection."""
        self.span: Any = None
        self._instead = interceptor and interceptor()

    def send(self) -> Any:
        if self.span:
            with tracing.inside(self._take_span()):
                return self.send()
        if self._instead:
            self._instead(self)
            return self._answer
        while self.direct:
            self.direct[0].write()
            self.direct = self.direct[1:]
        for connection, jobs in self.unsent.items():
            if connection.kind == "sync":
                answer(jobs, {})
                inline.run_all(jobs)
            elif error := shared_commits.push(connection, jobs):
                raise self._failed(error)
        return self._answer

    async def asend(self) -> Any:
        if self.span:
            with tracing.inside(self._take_span()):
                return await self.asend()
        if self._instead:
            return self.send()
        while self.direct:
            await self.direct[0].awrite()
            self.direct = self.direct[1:]
        for connection, jobs in self.unsent.items():
            if connection.kind == "sync":
                answer(jobs, {})
                await inline.await_all(jobs)
            elif error := await sender.push_from_loop(connection, jobs):
                raise self._failed(error)
        return self._answer

    def _take_span(self) -> Any:
        span, self.span = self.span, None
        return span

    def _failed(self, shared: BaseException) -> BaseException:
        """The error as this dispatch's own, because a batch of dispatches can fail as one."""
        if not isinstance(shared, QueueError):
            return shared
        error = copy.copy(shared)
        error.__cause__ = shared.__cause__
        unsent = {job.id for jobs in self.unsent.values() for job in jobs}
        error.stored = [handle.id for handle in self.handles if handle.id not in unsent]
        error.unsent = [handle.id for handle in self.handles if handle.id in unsent]
        error._resend = self.send
        if error.stored:
            progress = f"{len(error.stored):,} of {len(self.handles):,} jobs were stored."
            error.args = (f"{shared} {progress} The error's resend() pushes the rest.",)
        return error
