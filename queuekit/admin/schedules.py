"""Lists schedules, and pauses, resumes, runs and removes them."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from queuekit.contracts import Envelope
from queuekit.dispatch import inline
from queuekit.dispatch.handle import Handle, store_of
from queuekit.errors import QueueError, suggestion
from queuekit.jobs.arguments import Corrupt, Mismatch
from queuekit.jobs.handler import handlers
from queuekit.jobs.secrets import Secrets
from queuekit.liveness.heartbeats import live_workers
from queuekit.settings.connections import Connection, configuration
from queuekit.workflows.schedules import reading
from queuekit.workflows.schedules.api import tidy_id
from queuekit.workflows.schedules.changes import UNWORKABLE, Change, Define, Pause, as_job
from queuekit.workflows.schedules.definition import Definition, in_code
from queuekit.workflows.schedules.entry import Entry, Fleet

Action = Literal["pause", "resume", "run", "remove"]


class NoSuchSchedule(QueueError):
    pass


class Schedule(Struct):
    """One schedule. Its times are in its own time zone."""

    id: str
    name: str
    """Its job's."""
    source: Literal["code", "api"]
    """Whether `@job` declares it, or `schedule()` has made it."""
    cron: str | None = None
    every: float | None = None
    timezone: str = "UTC"
    queue: str = ""
    connection: str | None = None
    arguments: dict[str, Any] | None = None
    """As JSON data, with the secrets hidden."""
    overlap: Literal["allow", "skip"] = "allow"
    paused: bool = False
    next_runs: list[datetime] = []
    """Empty while it is paused. The first lies in the past if no worker has yet made that tick."""
    last_tick: datetime | None = None
    error: str | None = None
    """Why it cannot run, or why its state cannot be read."""


class Found(NamedTuple):
    """A schedule, before the work of describing it."""

    entry: Entry
    definition: Definition | None
    fleet: Fleet
    connection: str | None

    @property
    def name(self) -> str:
        return self.definition.target.name if self.definition else ""


def schedules(*, connection: str | None = None, runs: int = 3) -> list[Schedule]:
    """A connection's schedules, soonest first, each with so many of its next runs."""
    return [describe(each, runs) for each in find_all(configuration().connection(connection))]


def everywhere(runs: int) -> list[Schedule]:
    """Those of the default connection and of each that imported jobs are scheduled on.

    A connection that cannot be read gives its schedules from code, each with that error.
    """
    code = in_code(handler.spec for handler in handlers.values())
    found: dict[str, list[Found]] = {}
    for name in dict.fromkeys([None, *(each.target.connection for each in code.values())]):
        own = {id: each for id, each in code.items() if each.target.connection == name}
        try:
            connection = configuration().connection(name)
            if connection.primary.name not in found:
                found[connection.primary.name] = find_all(connection)
        except QueueError as error:
            if not own:
                raise
            entries = ((Entry(id, error=str(error)), each) for id, each in own.items())
            found[f"@{name}"] = [Found(*each, Fleet((), {}), name) for each in entries]
    return [describe(each, runs) for each in _sorted(f for own in found.values() for f in own)]


def find_all(connection: Connection) -> list[Found]:
    store, code = store_of(connection.name), _declared_here(connection)
    fleet, entries = Fleet.of(live_workers(store)), {e.id: e for e in reading.entries(store)}
    entries |= {id: Entry(id) for id in code.keys() - entries.keys()}
    found = (_found(entry, code, fleet, connection) for entry in entries.values())
    return _sorted(each for each in found if each.definition or each.entry.error)


def find(connection: Connection, id: str) -> Found:
    store, id = store_of(connection.name), tidy_id(id)
    code, entry = _declared_here(connection), reading.entry(store, id) or Entry(id)
    found = _found(entry, code, Fleet.of(live_workers(store)), connection)
    if not found.definition:
        raise NoSuchSchedule(
            f"{store.address} has no schedule {id!r}.{suggestion(id, code)} `queuekit schedule` "
            "lists them."
        )
    return found


def act(connection: Connection, action: Action, id: str) -> Handle[Any] | None:
    """Returns the job's handle for `run`, which also works on a paused schedule."""
    entry, definition, *_ = find(connection, id)
    assert definition
    if action == "run":
        return _run(connection, definition.job_for(time.time()))
    if action == "remove" and not entry.own:
        raise QueueError(f"{entry.id} is declared by its @job. Remove it there, or pause it.")
    change: Change = Define(entry.id) if action == "remove" else Pause(entry.id, action == "pause")
    store_of(connection.name).push([as_job(change)])
    return None


def describe(found: Found, runs: int) -> Schedule:
    entry, definition = found.entry, found.definition
    row = Schedule(entry.id, found.name, "code" if definition and not entry.own else "api")
    row.connection, row.paused = found.connection, entry.is_paused or bool(entry.moved_to)
    row.error = entry.error or None
    if definition is None:
        return row
    target, timing = definition.target, definition.timing
    row.cron, row.every, row.timezone = timing.cron or None, timing.every or None, timing.timezone
    row.queue, row.overlap = target.queue, "skip" if definition.skips_overlap else "allow"
    call = Envelope("", target.queue, target.name, definition.payload, target.headers)
    secrets = Secrets(call)
    row.arguments, row.error = (
        secrets.arguments,
        row.error or secrets.scrub(_trouble(found)) or None,
    )
    try:
        zone: tzinfo = UTC if timing.timezone == "UTC" else ZoneInfo(timing.timezone)
        ticks = islice(timing.ticks_from(_next_tick(found)), 0 if row.paused else runs)
        row.next_runs = [datetime.fromtimestamp(tick, zone) for tick in ticks]
        row.last_tick = datetime.fromtimestamp(entry.last_tick, zone) if entry.last_tick else None
    except UNWORKABLE as error:
        row.error = row.error or f"Its ticks cannot be worked out here: {error}"
    return row


def _declared_here(connection: Connection) -> dict[str, Definition]:
    found = {}
    for id, definition in in_code([handler.spec for handler in list(handlers.values())]).items():
        with suppress(QueueError):  # `everywhere` reports a connection that does not exist.
            if (
                configuration().connection(definition.target.connection).primary
                is connection.primary
            ):
                found[id] = definition
    return found


def _found(
    entry: Entry, code: dict[str, Definition], fleet: Fleet, connection: Connection
) -> Found:
    definition = entry.in_force(fleet) or code.get(entry.id)
    if not (definition or handlers or fleet.jobs) and entry.declared and entry.timing:
        definition = entry.declared[-1].definition  # Nothing says that the code has changed.
    return Found(entry, definition, fleet, connection.name)


def _sorted(found: Iterable[Found]) -> list[Found]:
    def order(each: Found) -> tuple[float, str]:
        with suppress(*UNWORKABLE):
            if not (each.entry.is_paused or each.entry.moved_to):
                return _next_tick(each), each.entry.id
        return math.inf, each.entry.id

    return sorted(found, key=order)


def _next_tick(found: Found) -> float:
    entry, now = found.entry, time.time()
    if not found.definition:
        return math.inf
    timing = found.definition.timing
    return timing.latest(entry.next_tick, now) if timing == entry.timing else timing.after(now)


def _trouble(found: Found) -> str:
    """Why a schedule that is in order will still not get its job run."""
    entry, fleet = found.entry, found.fleet
    if entry.moved_to:
        return f"It was moved to {entry.moved_to}. Resume it to have it tick here as well."
    if not entry.own:
        return ""
    if fleet.jobs and found.name not in fleet.jobs:
        return f"No live worker has the job {found.name}."
    try:
        if handler := handlers.get(found.name):
            handler.arguments.decode(entry.own.payload)
    except (Mismatch, Corrupt) as error:
        return f"Its arguments no longer fit the job, so schedule it again. {error}"
    return ""


def _run(connection: Connection, job: Envelope) -> Handle[Any]:
    if connection.kind == "sync":
        inline.run_all([job])
        return Handle(job.id, job.queue, connection.name, job.name, None)
    holder = connection.backend.push([job]).get(job.id)
    return Handle(holder or job.id, job.queue, connection.name, job.name, None, bool(holder))
