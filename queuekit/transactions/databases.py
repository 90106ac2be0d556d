"""Finds out whether a transaction is on the database that has a store's tables."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol, cast
from weakref import WeakKeyDictionary, WeakSet

from queuekit.contracts.sharing import AppConnection, Sharing
from queuekit.settings.connections import Configuration, Connection, configuration

unreachable: WeakSet[Connection] = WeakSet()
"""The stores that did not answer when they were last asked, and are not asked for now."""


@dataclass
class Known:
    """What has been found out about one of the application's engines."""

    shares: WeakKeyDictionary[Connection, bool] = field(default_factory=WeakKeyDictionary)
    """For each store, whether the engine is on its database."""
    outbox: Connection | None = None
    """The outbox, if the last write to it through this engine succeeded."""
    no_outbox_until: float = 0
    outbox_of: Configuration | None = None
    """The settings for which those two hold."""


class JoinedConnection(AppConnection, Protocol):
    """The application's connection, in a transaction that a dispatch has joined."""

    @property
    def known(self) -> Known: ...


def shares(store: Connection, joined: JoinedConnection) -> bool:
    """As `ask`, except that the answer is no for a store that is known to be unreachable."""
    if (answer := joined.known.shares.get(store)) is not None:
        return answer
    return store not in unreachable and ask(store, joined)


def ask(store: Connection, joined: JoinedConnection) -> bool:
    """Whether the transaction is on the store's database. Each engine is asked only once."""
    if (answer := joined.known.shares.get(store)) is None:
        answer = isinstance(store.backend, Sharing) and store.backend.shares(joined)
        joined.known.shares[store] = answer
    return answer


def sharing(store: Connection) -> Sharing:
    return cast(Sharing, store.backend)


def application_database() -> Connection | None:
    """The connection on the plain DATABASE_URL, if it can be used."""
    with suppress(Exception):  # The queue may be elsewhere, and never need this URL.
        database = configuration().connection("database")
        if not database.in_default_file and isinstance(database.backend, Sharing):
            return database
    return None
