"""The cron jobs, with when each last ran and will run next."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from msgspec import Struct

from queuekit.contracts.spec import JobSpec
from queuekit.errors import QueueError
from queuekit.jobs import cron
from queuekit.settings.connections import configuration
from queuekit.workflows.schedules import last_tick


class Schedule(Struct):
    """One cron job. Its times are in its own time zone."""

    name: str
    cron: str
    timezone: str
    queue: str
    connection: str | None
    next_runs: list[datetime]
    last_tick: datetime | None = None
    """The latest tick that a worker has dispatched."""
    error: str | None = None
    """Why `last_tick` could not be read from the store."""


def schedules(
    specs: Iterable[JobSpec], now: float, runs: int = 3, connection: str | None = None
) -> list[Schedule]:
    """List the cron jobs, soonest first. With `connection`, list only those of its workers."""
    wanted = configuration().connection(connection).primary if connection else None
    found: list[Schedule] = []
    # A connection that has failed is not asked again, so it costs only one timeout.
    errors: dict[str | None, str] = {}
    for spec in (spec for spec in specs if spec.cron):
        target, zone = spec.target, ZoneInfo(spec.timezone)
        ticks = islice(cron.ticks(spec.cron, spec.timezone, now), runs)
        upcoming = [datetime.fromtimestamp(tick, zone) for tick in ticks]
        row = Schedule(
            target.name, spec.cron, spec.timezone, target.queue, target.connection, upcoming
        )
        try:
            own = configuration().connection(target.connection)
            if wanted and own.primary is not wanted:
                continue
            row.connection = own.name
            should_ask = own.kind != "sync" and target.connection not in errors
            if should_ask and (tick := last_tick(own.backend, spec)) is not None:
                row.last_tick = datetime.fromtimestamp(tick, zone)
        except QueueError as error:
            errors[target.connection] = str(error)
        row.error = errors.get(target.connection)
        found.append(row)
    return sorted(found, key=lambda row: ([at.timestamp() for at in row.next_runs[:1]], row.name))
