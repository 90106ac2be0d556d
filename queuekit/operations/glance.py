"""Queues, workers and the outbox from one count of the store, which is the costly part."""

from collections.abc import Callable
from typing import Any, cast

from msgspec import Struct

from queuekit.contracts import Backend, Counts
from queuekit.errors import QueueError
from queuekit.operations.outbox import Outbox, outbox
from queuekit.operations.overview import Overview, overview
from queuekit.settings.connections import Connection


class Glance(Struct):
    seen: Overview | QueueError
    outbox: Outbox
    """It is read even while the store is down, when it matters most."""


class _Counted:
    def __init__(self, store: Backend, counts: dict[str, Counts]) -> None:
        self._store = store
        self.counts = lambda: counts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def counted(store: Backend, counts: dict[str, Counts]) -> Backend:
    """The store, answering with these counts instead of counting again."""
    return cast(Backend, _Counted(store, counts))


def glance(connection: Connection, count: Callable[[], dict[str, Counts]] | None = None) -> Glance:
    store = connection.backend
    seen: Overview | QueueError
    try:
        counts = (count or store.counts)()
        seen = overview(counted(store, counts))
    except QueueError as error:
        seen, counts = error, {}
    return Glance(seen, outbox(connection.name, {store: counts}))
