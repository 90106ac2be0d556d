"""The jobs that are committed, and have not yet reached their store."""

from msgspec import Struct

from queuekit.admin.counting import Count, in_any_state
from queuekit.contracts import ConnectionSettings
from queuekit.dispatch.outbox_rows import OUTBOX
from queuekit.errors import ConfigError, QueueError
from queuekit.settings import backends
from queuekit.settings.connections import Connection, configuration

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


def outbox(connection: Connection, count: Count) -> Outbox:
    """`count` is for the connection's own store, which its caller counts anyway."""
    routes, errors = [], []
    for source in configuration().outboxes(connection.name):
        try:
            counts = count() if source is connection.primary else source.backend.counts()
        except QueueError as error:
            errors.append(str(error))
            continue
        for queue, each in sorted(counts.items()):
            if queue.startswith(OUTBOX):
                destination, jobs = queue.removeprefix(OUTBOX), in_any_state(each)
                routes.append(Backlog(source.name, destination, jobs, each.oldest_ready_seconds))
    return Outbox(sum(route.jobs for route in routes), routes, errors)


def why_unusable(connection: Connection) -> str | None:
    """What is wrong with a DATABASE_URL that was expected to serve as this connection's outbox."""
    database = configuration().connection("database")
    wanted = ConnectionSettings(configuration().values).flag("QUEUE_OUTBOX", True)
    if wanted and database is not connection.primary and not database.in_default_file:
        try:
            if "database" in backends.installed():
                database.open()
        except ConfigError as error:
            return str(error)
    return None
