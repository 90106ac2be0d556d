"""Finds out whether a transaction is on the database that has a store's tables."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol, cast
from weakref import WeakKeyDictionary, WeakSet

from queuekit.contracts.sharing import Lent, Sharing
from queuekit.dispatch import sender
from queuekit.errors import ConnectionFailed, OutcomeUnknown, QueueError
from queuekit.settings.connections import Configuration, Connection, configuration

log = logging.getLogger("queuekit")

_PROBE_SECONDS = 2.0

_unreachable: WeakSet[Connection] = WeakSet()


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


class Lender(Lent, Protocol):
    @property
    def known(self) -> Known: ...


def holds_queue(connection: Connection, lender: Lender) -> bool:
    """Whether the transaction is on the very database that has this connection's queue."""
    if connection.primary not in lender.known.shares:
        lender.wait(connection.open)
    return shares(connection.primary, lender)


def shares(store: Connection, lender: Lender) -> bool:
    """Whether the transaction is on the store's database. No, while the store cannot be asked."""
    if (answer := lender.known.shares.get(store)) is not None:
        return answer
    if store in _unreachable:
        return False
    try:
        return _ask(store, lender)
    except (ConnectionFailed, OutcomeUnknown) as error:
        log.warning("%s Until it answers, no job is written to it inside a transaction.", error)
        _unreachable.add(store)
        sender.later(store, _PROBE_SECONDS, lambda last: _probe(store, last))
        return False


def shares_for_certain(store: Connection, lender: Lender) -> bool:
    """As `shares`, but raises if the store cannot be asked."""
    try:
        return _ask(store, lender)
    except (ConnectionFailed, OutcomeUnknown) as error:
        raise ConnectionFailed(
            f"{error} The transaction is rolled back, because its jobs cannot be stored with it."
        ) from error


def _ask(store: Connection, lender: Lender) -> bool:
    if (answer := lender.known.shares.get(store)) is None:
        answer = isinstance(store.backend, Sharing) and store.backend.shares(lender)
        lender.known.shares[store] = answer
    return answer


def sharing(store: Connection) -> Sharing:
    return cast(Sharing, store.backend)


def application_database() -> Connection | None:
    """The connection on the plain DATABASE_URL, if it can be used."""
    with suppress(Exception):  # the queue may be elsewhere, and never need this URL
        database = configuration().connection("database")
        if not database.in_default_file and isinstance(database.backend, Sharing):
            return database
    return None


def _probe(store: Connection, last: bool) -> None:
    """Asks in the background, so that a store that is down costs no commit a timeout."""
    try:
        if not last:
            store.backend.survey()
    except (ConnectionFailed, OutcomeUnknown):
        sender.later(store, _PROBE_SECONDS, lambda last: _probe(store, last))
        return
    except QueueError:
        pass  # it answers, and the next commit raises this
    _unreachable.discard(store)


sender.on_fork.append(_unreachable.clear)
