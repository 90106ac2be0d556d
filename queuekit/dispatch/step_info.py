"""A durable job's steps and waits as plain data, with their secrets hidden."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from queuekit.contracts import Reserved, StoredJob
from queuekit.contracts.retry import Awaited
from queuekit.jobs.secrets import Secrets
from queuekit.lifecycle.durable.saved import Progress, Saved

_MOST_DESCRIBED = 3


class StepInfo(Struct):
    name: str
    kind: Literal["step", "sleep", "event", "call"]
    state: Literal["done", "waiting", "timed out", "failed"]
    at: datetime
    """When a step was saved, or when the wait for one of the others began."""
    value: Any = None
    """As JSON data."""
    until: datetime | None = None
    """The end of a sleep, or the timeout of an event."""
    job: str | None = None
    """The id of a call's first job."""
    error: str = ""


def steps_of(job: StoredJob, progress: Progress, now: float) -> list[StepInfo]:
    """Describe a durable job's steps, sleeps, waits and calls, the oldest first."""
    secrets, steps = Secrets(job), []
    for saved in progress.steps():
        info = StepInfo(secrets.scrub(saved.name), "step", "done", _time(saved.at))
        end: Saved | None = saved
        if saved.kind == "sleep":
            info.kind, end = "sleep", saved if (saved.deadline or 0) <= now else None
        elif saved.kind == "wait":
            info.kind, found = "event", progress.found
            end = found.get(("timeout", saved.name)) or found.get(("event", saved.name))
        elif saved.jobs:
            info.kind, info.job, end = "call", saved.jobs.first, progress.end_of(saved)
        info.until = None if saved.deadline is None else _time(saved.deadline)
        if end is None or end.kind == "timeout":
            info.state = "timed out" if end else "waiting"
        elif not end.value.json:
            info.state, info.error = "failed", secrets.scrub(end.value.note)
        else:
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                value, marked = msgspec.json.decode(end.value.json), saved.secrets + end.secrets
                info.value = secrets.hide_in_value(saved.name, value, marked)
        steps.append(info)
    return steps


def describe_wait(job: Reserved | StoredJob, awaits: Sequence[Awaited]) -> str:
    """What a job waits for, in words."""
    words = {"sleep": "the end of its sleep", "event": "the event", "call": "its call"}
    listed = ", ".join(f"{words[each.kind]} {each.name!r}" for each in awaits[:_MOST_DESCRIBED])
    return Secrets(job).scrub(listed) + " and more" * (len(awaits) > _MOST_DESCRIBED)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
