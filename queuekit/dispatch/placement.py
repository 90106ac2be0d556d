"""Decides, at a commit, whether a store's rows can be written on the application's connection."""

import logging

from queuekit.dispatch import sender
from queuekit.errors import ConnectionFailed, OutcomeUnknown, QueueError
from queuekit.settings.connections import Connection
from queuekit.transactions import databases
from queuekit.transactions.databases import JoinedConnection

log = logging.getLogger("queuekit")

_PROBE_SECONDS = 2.0


def holds_queue(connection: Connection, joined: JoinedConnection) -> bool:
    """Whether the transaction is on the very database that has this connection's queue."""
    if connection.primary not in joined.known.shares:
        joined.wait(connection.open)
    return shares(connection.primary, joined)


def shares(store: Connection, joined: JoinedConnection) -> bool:
    """Whether the transaction is on the store's database. No, while the store cannot be asked."""
    try:
        return databases.shares(store, joined)
    except (ConnectionFailed, OutcomeUnknown) as error:
        log.warning("%s Until it answers, no job is written to it inside a transaction.", error)
        databases.unreachable.add(store)
        sender.later(store, _PROBE_SECONDS, lambda last: _probe(store, last))
        return False


def _probe(store: Connection, last: bool) -> None:
    """Check in the background whether a store answers again, so that no commit waits for it."""
    try:
        if not last:
            store.backend.survey()
    except (ConnectionFailed, OutcomeUnknown):
        sender.later(store, _PROBE_SECONDS, lambda last: _probe(store, last))
        return
    except QueueError:
        pass  # It answers, and the next commit raises this error.
    databases.unreachable.discard(store)


sender.on_fork.append(databases.unreachable.clear)
