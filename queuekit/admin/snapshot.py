"""Queues, workers and the outbox from one count of the store, which is the costly part."""

from msgspec import Struct

from queuekit.admin.counting import Count
from queuekit.admin.outbox import Outbox, outbox
from queuekit.admin.overview import Overview, overview
from queuekit.errors import QueueError
from queuekit.settings.connections import Connection


class Snapshot(Struct):
    overview: Overview | QueueError
    outbox: Outbox
    """It is read even while the store is down, when it matters most."""


def snapshot(connection: Connection, count: Count | None = None) -> Snapshot:
    store = connection.backend
    seen: Overview | QueueError
    try:
        counts = (count or store.counts)()
        seen = overview(store, counts)
    except QueueError as error:
        seen, counts = error, {}
    return Snapshot(seen, outbox(connection, lambda: counts))
