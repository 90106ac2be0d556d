"""Finds out which store's tables, if any, a transaction can write a connection's jobs to."""

import logging
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Protocol, cast
from weakref import WeakSet

from queuekit.contracts.sharing import Lent, Sharing
from queuekit.errors import ConnectionFailed, OutcomeUnknown, QueueError
from queuekit.producer import sender
from queuekit.settings.connections import Connection, configuration

log = logging.getLogger("queuekit")

_PROBE_SECONDS = 2.0

_unreachable: WeakSet[Connection] = WeakSet()


class Lender(Lent, Protocol):
    @property
    def known(self) -> MutableMapping[Connection, bool]:
        """The answers of `shares`, which last as long as the application's engine."""


def table_for(connection: Connection, lender: Lender) -> Connection | None:
    """The store itself, the outbox, or None."""
    if connection.kind == "sync":
        return None
    first_time = connection.primary not in lender.known
    if first_time:
        lender.wait(connection.open)
    if shares(connection.primary, lender):
        return connection.primary
    outbox = lender.wait(configuration().outbox) if first_time else configuration().outbox()
    return outbox if outbox and shares(outbox, lender) else None


def shares(store: Connection, lender: Lender) -> bool:
    """No for the time being, if the store cannot be asked."""
    if (answer := lender.known.get(store)) is not None:
        return answer
    if store in _unreachable:
        return False
    try:
        answer = isinstance(store.backend, Sharing) and store.backend.shares(lender)
    except (ConnectionFailed, OutcomeUnknown) as error:
        log.warning("%s Until it answers, no job is written to it inside a transaction.", error)
        _unreachable.add(store)
        sender.later(store, _PROBE_SECONDS, lambda last: _probe(store, last))
        return False
    lender.known[store] = answer
    return answer


def sharing(store: Connection) -> Sharing:
    return cast(Sharing, store.backend)


def application_database() -> Connection | None:
    """The connection on the plain DATABASE_URL, if it can be used."""
    with suppress(QueueError):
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
