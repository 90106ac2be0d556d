"""What one dashboard's requests share: the connection, its readings and the work under way."""

from contextlib import suppress

from queuekit.admin.counting import counted_by
from queuekit.admin.snapshot import Snapshot, snapshot
from queuekit.contracts import Backend, Counts
from queuekit.dashboard.cache import Cache
from queuekit.dashboard.changes import BulkChanges
from queuekit.dashboard.grouping import Groupings
from queuekit.dashboard.repeats import Repeats
from queuekit.errors import QueueError
from queuekit.settings.connections import Connection, configuration


class Site:
    def __init__(self, connection: str | None, read_only: bool) -> None:
        self._name = connection
        self.read_only = read_only
        self.cache = Cache()
        self.groupings = Groupings()
        self.changes = BulkChanges(self.drop_readings)
        self.repeats = Repeats()

    @property
    def connection(self) -> Connection:
        return configuration().connection(self._name)

    @property
    def store(self) -> Backend:
        """The backend itself. Changes use it, because they must not rely on cached counts."""
        return self.connection.backend

    @property
    def reader(self) -> Backend:
        """The backend with cached counts, which all pages and viewers share."""
        return counted_by(self.store, self._counts)

    def snapshot(self) -> Snapshot:
        # A reading lasts longer the more it costs. Counting first keeps that cost out of this one.
        with suppress(QueueError):
            self._counts()
        return self.cache.get("snapshot", lambda: snapshot(self.connection, self._counts))

    def drop_readings(self) -> None:
        self.cache.clear()
        self.groupings.clear()

    def _counts(self) -> dict[str, Counts]:
        return self.cache.get("counts", self.store.counts)
