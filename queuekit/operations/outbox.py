"""The jobs that are committed, and have not yet reached their store."""

from collections.abc import Mapping

from msgspec import Struct

from queuekit.contracts import Backend, Counts
from queuekit.errors import QueueError
from queuekit.relay.parcels import OUTBOX
from queuekit.settings.connections import configuration

_OVERDUE_SECONDS = 10


class Backlog(Struct):
    source: str
    destination: str
    jobs: int
    overdue_seconds: float | None
    """For how long the oldest has been left to the workers."""

    @property
    def stuck(self) -> bool:
        return (self.overdue_seconds or 0) > _OVERDUE_SECONDS


class Outbox(Struct):
    jobs: int
    routes: list[Backlog]
    errors: list[str]
    """From the stores that could not be asked."""


def outbox(
    connection: str | None = None, known: Mapping[Backend, dict[str, Counts]] | None = None
) -> Outbox:
    """`known` has the counts of stores that need not be counted again."""
    routes, errors = [], []
    for source in configuration().waiting_rooms(connection):
        try:
            store = source.backend
            counts = known[store] if known and store in known else store.counts()
        except QueueError as error:
            errors.append(str(error))
            continue
        for queue, each in sorted(counts.items()):
            if queue.startswith(OUTBOX):
                jobs = each.ready + each.delayed + each.running + each.failed
                destination = queue.removeprefix(OUTBOX)
                routes.append(Backlog(source.name, destination, jobs, each.oldest_ready_seconds))
    return Outbox(sum(route.jobs for route in routes), routes, errors)
