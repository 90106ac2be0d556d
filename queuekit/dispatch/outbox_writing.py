"""Writes to the outbox in such a way that one which cannot be used never fails a commit.

Nobody has to ask for the outbox: it is used whenever there is a DATABASE_URL. So unless
QUEUE_OUTBOX is true, a problem with it is reported once, and the commit goes on without it.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from weakref import WeakSet

from queuekit.contracts import ConnectionSettings
from queuekit.dispatch import placement
from queuekit.errors import ConfigError, QueueError, without_password
from queuekit.settings.connections import Configuration, Connection, configuration
from queuekit.transactions import drivers
from queuekit.transactions.databases import JoinedConnection

log = logging.getLogger("queuekit")

RETRY_SECONDS = 60.0
"""How long commits leave the outbox alone after its set-up was found to be wrong."""
_NO_TRANSACTION = "25P01"

_reported: WeakSet[Configuration] = WeakSet()


def find(joined: JoinedConnection) -> Connection | None:
    """The outbox, if this transaction is on its database."""
    outbox = joined.wait(configuration().outbox)
    return outbox if outbox and placement.shares(outbox, joined) else None


def write(joined: JoinedConnection, insert: Callable[[Connection], None]) -> Connection | None:
    """Have `insert` write to the outbox. Returns the outbox, or None if nothing was written.

    A failed statement would abort a PostgreSQL transaction, so the write is made in a savepoint
    until one has succeeded. After that, commits are spared the savepoint's two round trips.
    """
    known = joined.known
    if known.outbox_of is not configuration():
        known.outbox, known.no_outbox_until, known.outbox_of = None, 0, configuration()
    if outbox := known.outbox:
        try:
            insert(outbox)
        except Exception:
            known.outbox = None
            raise
        return outbox
    return None if time.monotonic() < known.no_outbox_until else _try_out(joined, insert)


def _try_out(joined: JoinedConnection, insert: Callable[[Connection], None]) -> Connection | None:
    demanded = ConnectionSettings(configuration().values).flag("QUEUE_OUTBOX", False)
    try:
        outbox = joined.wait(configuration().outbox)
    except Exception as error:
        if demanded:
            raise
        _go_without(joined, error)
        return None
    if outbox is None or joined.known.shares.get(outbox) is False:
        joined.known.no_outbox_until = math.inf
        return None
    with _savepoint(joined) as undo:
        try:
            if not placement.shares(outbox, joined):
                return None
            insert(outbox)
        except Exception as error:
            if demanded or not undo():
                raise
            _go_without(joined, error)
            return None
    joined.known.outbox = outbox
    _reported.discard(configuration())
    return outbox


def _go_without(joined: JoinedConnection, error: Exception) -> None:
    # Other errors, such as a lock that was not granted in time, may concern this commit alone.
    if isinstance(error, ConfigError):
        joined.known.no_outbox_until = time.monotonic() + RETRY_SECONDS
    if configuration() not in _reported:
        _reported.add(configuration())
        cause = str(error)
        if not isinstance(error, QueueError):
            first_line = cause.strip().partition("\n")[0].rstrip(".")
            cause = without_password(f"{type(error).__name__}: {first_line}.")
        log.warning(
            "The outbox at DATABASE_URL cannot be used, so a commit with jobs fails while their "
            "store is down. %s Or set QUEUE_OUTBOX=false.",
            cause,
        )


@contextmanager
def _savepoint(joined: JoinedConnection) -> Iterator[Callable[[], bool]]:
    """Gives a function that undoes a failed write, and says if the transaction has survived."""

    def run(command: str) -> None:
        with closing(joined.cursor()) as cursor:
            cursor.execute(f"{command} queuekit_outbox")

    def undo() -> bool:
        with suppress(Exception):
            run("ROLLBACK TO SAVEPOINT")
            return True
        return False

    needed = joined.family in ("postgresql", "mysql", "sqlite")  # no outbox is on any other
    try:
        if needed:
            run("SAVEPOINT")
    except Exception as error:
        if not drivers.has_state(error, _NO_TRANSACTION):
            raise
        needed = False
    yield undo if needed else lambda: True
    if needed:
        with suppress(Exception):  # in autocommit, MySQL has forgotten it already
            run("RELEASE SAVEPOINT")
