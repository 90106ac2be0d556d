"""The running job, as the application's code sees it."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from numbers import Real
from types import MappingProxyType
from typing import Any

from queuekit.contracts.retry import read_notes
from queuekit.contracts.spec import read_headers
from queuekit.errors import QueueError
from queuekit.jobs.arguments import Corrupt, Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.running import Run, running
from queuekit.jobs.secrets import Secrets

completer: Callable[[], Any] = NotImplemented
"""Gives the module behind `complete_in`. The code that follows transactions sets this."""


def read_arguments(job: Any) -> Mapping[str, Any]:
    """A copy of a job's arguments by name, as its handler gets them, with the defaults.

    If this process cannot rebuild them, they are plain JSON data with the secrets hidden.
    """
    if handler := handlers.get(job.name):
        with suppress(Mismatch, Corrupt):
            return MappingProxyType(handler.arguments.named(job.payload))
    return MappingProxyType(Secrets(job).arguments or {})


class RunningJob:
    """A job as its handler, its middleware and listeners see it."""

    __slots__ = ("_arguments", "_host", "_job", "_run")

    def __init__(self, run: Run) -> None:
        self._run, self._job, self._host = run, run.job, run.host
        self._arguments: Mapping[str, Any] | None = None

    @property
    def id(self) -> str:
        return self._job.id

    @property
    def name(self) -> str:
        return self._job.name

    @property
    def queue(self) -> str:
        return self._job.queue

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The arguments by name, with the defaults.

        Changing this copy does not affect the handler.
        """
        if self._arguments is None:
            self._arguments = read_arguments(self._job)
        return self._arguments

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What `.options(metadata=...)` and the dispatch hooks have attached to the job."""
        return MappingProxyType(read_headers(self._job.headers).metadata)

    @property
    def scheduled_at(self) -> datetime | None:
        """The time of its tick, in UTC, however late it runs. None if no schedule has made it."""
        tick = read_headers(self._job.headers).scheduled_at
        return None if tick is None else datetime.fromtimestamp(tick, UTC)

    @property
    def attempt(self) -> int:
        """The number of this run, from 1. Failures, crashes, lost leases and `Release` add one."""
        return self._job.attempts.count + 1 if self._job.attempts else 1

    @property
    def failures(self) -> int:
        """The exceptions and timeouts so far, which are what `max_attempts` limits."""
        return read_notes(self._job.attempts).failures

    @property
    def cancelled(self) -> bool:
        """Whether it has been asked to stop. However it then ends, it is not retried."""
        return self._host.is_cancelled(self._job)

    def progress(self, done: float, total: float | None = None) -> None:
        """Tell whoever has the job's handle how far it is. This never blocks."""
        for number in (done, 0 if total is None else total):
            if not isinstance(number, int | float | Real) or not math.isfinite(number):
                raise QueueError(f"progress() takes numbers, such as (3, 10), and not {number!r}.")
        self._host.note_progress(self._job, done, total)

    def complete_in(self, transaction: Any) -> None:
        """Let this database transaction commit only once, however often the job runs.

        `transaction` is a SQLAlchemy session or connection, a Django connection or its alias, or a
        psycopg connection. If another run has committed, the handler stops here, the transaction
        rolls back, and the job has succeeded.
        """
        completer().complete(self._run, transaction)

    async def acomplete_in(self, transaction: Any) -> None:
        """`complete_in` for an `AsyncSession` or an `AsyncConnection`."""
        await completer().acomplete(self._run, transaction)

    def __repr__(self) -> str:
        return f"<RunningJob {self.name} {self.id} attempt {self.attempt}>"


def current_job() -> RunningJob:
    """The job whose handler is calling."""
    try:
        return RunningJob(running.get())
    except LookupError:
        raise QueueError(
            "current_job() was called outside a job. Dispatch the function instead of calling it."
        ) from None
