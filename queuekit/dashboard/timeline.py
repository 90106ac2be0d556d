"""A job's life as a list of events, each placed on one time axis."""

import time
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from queuekit.dispatch.info import JobInfo, as_datetime
from queuekit.ids import time_of
from queuekit.liveness.heartbeats import Presence

_OUTCOMES = {
    "returned": ("succeeded", "returned"),
    "failed": ("failed", "failed"),
    "released": ("delayed", "released"),
    "waited": ("waiting", "began to wait"),
    "crashed": ("failed", "crashed"),
    "lost": ("failed", "worker lost"),
    "unknown": ("plain", "not recorded"),
}
"""For each outcome of an attempt, its style and its label."""
_LAST_EVENTS = {"delayed": "Due", "ready": "Ready", "cancelled": "Cancelled", "expired": "Expired"}


class Event(Struct):
    title: str
    at: datetime | None
    style: str = "plain"
    outcome: str = ""
    """Only an attempt has this, `seconds`, `worker` and `error`."""
    seconds: float | None = None
    worker: str = ""
    error: str = ""
    waited: float | None = None
    """Seconds since the event before it ended."""


class Timeline(Struct):
    events: list[Event]
    start: float
    seconds: float
    """The length of the axis, which begins at `start`."""


def timeline(job: JobInfo, workers: Iterable[tuple[Presence, float]]) -> Timeline:
    """Each worker comes with the age of its heartbeat, which tells when a running job began."""
    events = [Event("Dispatched", as_datetime(made))] if (made := _dispatched_at(job)) else []
    for run in job.attempts:
        style, outcome = _OUTCOMES[run.outcome]
        details = run.seconds, run.worker, run.error
        events.append(Event(f"Attempt {run.number}", run.started, style, outcome, *details))
    if job.state == "running":
        events.append(_running(job, workers))
    elif job.state in _LAST_EVENTS and job.at and (job.attempts or job.state != "ready"):
        at = job.expires_at if job.state == "expired" else None
        events.append(Event(_LAST_EVENTS[job.state], at or job.at, job.state))
    edges: list[float] = []
    follows_on = not job.attempts or job.attempts[0].number == 1
    for event in events:
        if event.at:
            began = event.at.timestamp()
            event.waited = max(began - edges[-1], 0) if edges and follows_on else None
            edges += [began, began + (event.seconds or 0)]
        # After a run whose times are not known, neither is the wait.
        follows_on = bool(event.at) and (follows_on or event.title != "Dispatched")
    start = min(edges, default=0)
    return Timeline(events, start, max(edges, default=0) - start)


def _dispatched_at(job: JobInfo) -> float | None:
    """The time in the job's id. Some ids are hashes, so one after the first run is ignored."""
    first = next((run.started for run in job.attempts if run.started), job.at)
    made = time_of(job.id)
    return made if made and (not first or made < first.timestamp() + 60) else None


def _running(job: JobInfo, workers: Iterable[tuple[Presence, float]]) -> Event:
    number = job.attempts[-1].number + 1 if job.attempts else 1
    event = Event(f"Attempt {number}", None, "running", "running")
    for worker, age in workers:
        for activity in (each for each in worker.running if each.id == job.id):
            event.seconds, event.worker = activity.seconds + age, worker.id
            event.at = as_datetime(time.time() - event.seconds)
    return event
