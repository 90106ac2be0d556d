"""What one dashboard's requests share: the connection, its readings and the work under way."""

from contextlib import suppress

from queuekit.admin.counting import counted_by
from queuekit.admin.glance import Glance, glance
from queuekit.contracts import Backend, Counts
from queuekit.dashboard.cache import Cache
from queuekit.dashboard.chores import Chores
from queuekit.errors import QueueError
from queuekit.settings.connections import Connection, configuration


class Site:
    def __init__(self, connection: str | None, read_only: bool) -> None:
        self._name = connection
        self.read_only = read_only
        self.cache = Cache()
        self.chores = Chores(self.cache.clear)

    @property
    def connection(self) -> Connection:
        return configuration().connection(self._name)

    @property
    def store(self) -> Backend:
        """For changes, which must go by the counts of this moment."""
        return self.connection.backend

    @property
    def reader(self) -> Backend:
        """For pages, which share their counts."""
        return counted_by(self.store, self._counts)

    def glance(self) -> Glance:
        with suppress(QueueError):  # first, so that its cost does not make the rest last longer
            self._counts()
        return self.cache.get("glance", lambda: glance(self.connection, self._counts))

    def _counts(self) -> dict[str, Counts]:
        return self.cache.get("counts", self.store.counts)
