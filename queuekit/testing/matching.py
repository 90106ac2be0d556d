"""What an assertion asks for, and what it says when that was not dispatched."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from queuekit.dispatch.call import Call
from queuekit.dispatch.job import Job
from queuekit.errors import suggestion
from queuekit.jobs.handler import default_name, handlers
from queuekit.jobs.options import Duration, seconds
from queuekit.testing.recording import Dispatched, arguments_of, show_call
from queuekit.transactions import joining

_MOST_SHOWN = 30


class Where(TypedDict, total=False):
    queue: str
    connection: str
    priority: int
    delay: Duration
    at: datetime


class Pattern:
    """The job, arguments and options that an assertion looks for.

    A pattern that could never match is refused, so that a typo cannot make `assert_not_dispatched`
    pass.
    """

    def __init__(
        self, job: Any, arguments: Mapping[str, Any] | None, where: Mapping[str, Any]
    ) -> None:
        self.name = None if job is None else name_of(job)
        self._arguments = dict(arguments or {})
        self._where = dict(where)
        if handler := handlers.get(self.name or ""):
            known = handler.parameters.by_name
            for name in self._arguments.keys() - known:
                raise TypeError(f"{self.name} has no parameter {name!r}.{suggestion(name, known)}")
        for name in self._where.keys() - Where.__optional_keys__:
            raise TypeError(
                f"{name!r} is not one of {', '.join(sorted(Where.__optional_keys__))}. "
                f"Give the job's arguments as a mapping: {{{name!r}: ...}}."
            )
        if isinstance(job, Call):
            self._arguments = arguments_of(job.route.target.name, job.payload) | self._arguments
        if "delay" in self._where:
            self._where["delay"] = seconds(self._where["delay"])

    def matches(self, job: Dispatched) -> bool:
        return (
            self.name in (None, job.name)
            and all(value == getattr(job, name) for name, value in self._where.items())
            and all(
                name in job.arguments and value == job.arguments[name]
                for name, value in self._arguments.items()
            )
        )

    def __str__(self) -> str:
        name = self.name or "any job"
        call = show_call(name, self._arguments) if self._arguments else name
        where = ", ".join(f"{name}={value!r}" for name, value in self._where.items())
        return f"{call} with {where}" if where else call


def name_of(job: Any) -> str:
    if isinstance(job, str):
        return job
    if isinstance(job, Call):
        return job.route.target.name
    if isinstance(job, Job):
        return job.name
    if hasattr(job, "enqueue") and hasattr(job, "func"):  # a Django task
        return default_name(job.func)
    raise TypeError(f"Expected a @job, a bound call, a Django task or a job's name, not {job!r}.")


def describe_dispatches(dispatched: Sequence[Dispatched]) -> str:
    """List the dispatched jobs, and those that an open transaction still holds back."""
    text = _listed("Dispatched:", list(map(str, dispatched))) or "\nNothing was dispatched."
    waiting = [
        show_call(job.name, arguments_of(job.name, job.payload))
        for transaction in joining.open_here()
        for held in transaction.held
        for job in held.jobs
        if not job.queue.startswith("@")
    ]
    return text + _listed("Waiting for a transaction to commit:", waiting)


def _listed(title: str, lines: list[str]) -> str:
    if len(lines) > _MOST_SHOWN:
        lines = [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN:,} more"]
    return "\n  ".join([f"\n{title}", *lines]) if lines else ""
