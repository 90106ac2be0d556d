"""Picks the transaction that a dispatch belongs to, and leaves its jobs there."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from queuekit.contracts import Envelope
from queuekit.contracts.sharing import Sharing
from queuekit.errors import InvalidJob
from queuekit.settings import default_file
from queuekit.settings.connections import Connection
from queuekit.transactions import courier, placement
from queuekit.transactions.delivery import Held
from queuekit.transactions.transaction import Transaction, tick

finders: list[Callable[[], Sequence[Transaction]]] = []
"""Each loaded framework's way to list the transactions that the caller has open."""
resolvers: list[Callable[[Any], Sequence[Transaction] | None]] = []
"""Each one's reading of `transaction=`: None if it is not its own, and empty in autocommit."""
engines: WeakSet[Any] = WeakSet()
"""SQLAlchemy's, as they are used."""


def open_here() -> list[Transaction]:
    return [transaction for find in finders for transaction in find()]


def choose(transactions: Sequence[Transaction]) -> Transaction | None:
    joinable = [transaction for transaction in transactions if transaction.joins()]
    if len(joinable) > 1:
        innermost = max(transaction.rank() for transaction in joinable)
        joinable = [transaction for transaction in joinable if transaction.rank() == innermost]
    if len(joinable) < 2:
        return joinable[0] if joinable else None
    database = placement.application_database()
    on_database = [each for each in joinable if database and is_on(database, each)]
    if len(on_database) != 1:
        raise InvalidJob(
            f"{len(joinable)} transactions are open, and this job could belong to any of them. "
            "Name one with .options(transaction=...), or send the job now with "
            ".options(after_commit=False)."
        )
    return on_database[0]


def is_on(store: Connection, transaction: Transaction) -> bool:
    if lenders := transaction.lenders():
        with suppress(Exception):  # a transaction that has failed answers no query
            return any(placement.shares(store, lender) for lender in lenders)
    return any(map(placement.sharing(store).is_at, transaction.addresses()))


def resolve(given: Any) -> Transaction | None:
    for resolver in resolvers:
        if (found := resolver(given)) is not None:
            return found[0] if found else None
    raise InvalidJob(
        "transaction= takes a SQLAlchemy Session or Connection, a Django connection or its alias, "
        f"or a psycopg connection, and was given {type(given).__name__}."
    )


def is_psycopg(given: Any) -> bool:
    three, two = sys.modules.get("psycopg"), sys.modules.get("psycopg2.extensions")
    return bool(
        (three and isinstance(given, three.BaseConnection))
        or (two and isinstance(given, two.connection))
    )


def refuse_default_file(connection: Connection) -> None:
    """The check that opened it could not see an engine that was made later."""
    if any(each.in_default_file for each in (connection.primary, *connection.fallbacks)):
        for engine in list(engines):
            default_file.refuse_beside(engine)


def postpone(
    connection: Connection, jobs: list[Envelope], transactions: Sequence[Transaction]
) -> bool:
    """Take jobs that, if pushed now, would wait for a lock on SQLite that the caller holds."""
    for transaction in transactions:
        if not transaction.locks_file() or connection.kind == "sync":
            continue
        backend = connection.backend
        if isinstance(backend, Sharing) and any(map(backend.is_at, transaction.addresses())):
            if transaction.wrote:
                held = Held(tick(), connection, jobs)
                transaction.regardless = [*transaction.regardless, held]
            else:  # it may hold no lock at all, or stay open for long
                courier.send_when_unlocked(connection, jobs)
            return True
    return False
