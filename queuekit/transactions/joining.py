"""Picks the transaction that a dispatch belongs to."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from queuekit.contracts.sharing import Sharing
from queuekit.errors import InvalidJob
from queuekit.settings import default_file
from queuekit.settings.connections import Connection
from queuekit.transactions import callers, databases
from queuekit.transactions.held import Held, delivery_of
from queuekit.transactions.transaction import Transaction

finders: list[Callable[[], Sequence[Transaction]]] = []
"""List the calling thread's transactions, for a framework that keeps its connections by thread."""
refreshers: list[Callable[[], None]] = []
"""Note the transactions that have become the caller's without its using them."""
resolvers: list[Callable[[Any], Sequence[Transaction] | None]] = []
"""Read `transaction=`. Each gives None for another framework's, and nothing in autocommit."""
engines: WeakSet[Any] = WeakSet()
"""The SQLAlchemy engines that the application has used so far."""

_NOT_THE_APPLICATION = ("queuekit.", "django.tasks.")
_REMEDY = "with .options(transaction=...), or send the job now with .options(after_commit=False)."


def open_here() -> list[Transaction]:
    """The transactions that the caller has open, or has inherited."""
    for refresh in refreshers:
        refresh()
    return list(dict.fromkeys([*callers.noted(), *_on_thread()])) if finders else callers.noted()


def _on_thread() -> list[Transaction]:
    return [transaction for find in finders for transaction in find()]


def _own() -> list[Transaction]:
    """The transactions that the calling thread or task has used itself."""
    return list(dict.fromkeys([*callers.by_user().get(callers.identity(), ()), *_on_thread()]))


def choose(transactions: Sequence[Transaction]) -> Transaction | None:
    """The one that a plain dispatch joins: the caller's own, or else its nearest parent's."""
    joinable = [each for each in transactions if each.joins() and each.is_open_to_caller()]
    if not joinable:
        return None
    if len(joinable) == 1 and not (joinable[0].owner_unknown or joinable[0].is_cache()):
        return joinable[0]
    # A cache may never be committed. It holds a job only if a block is sure to end it.
    joinable = [each for each in joinable if not each.is_cache()] or [
        each for each in joinable if each.in_block()
    ]
    if mine := [each for each in _own() if each in joinable]:
        return _best(mine, can_query=True)
    for user, theirs in reversed(callers.by_user().items()):
        if user is not callers.UNKNOWN and (found := [each for each in theirs if each in joinable]):
            return _best(found, can_query=False)
    if joinable:
        raise InvalidJob(
            "A transaction was open before queuekit was imported, and it may be this caller's or "
            "another thread's or task's. Import queuekit when the program starts. Or name the "
            f"transaction {_REMEDY}"
        )
    return None


def _best(joinable: list[Transaction], *, can_query: bool) -> Transaction:
    """The innermost explicit one, or else the one on DATABASE_URL."""
    if len(joinable) > 1:
        ranks = {transaction: transaction.rank() for transaction in joinable}
        joinable = [each for each in joinable if ranks[each] == max(ranks.values())]
    if len(joinable) == 1:
        return joinable[0]
    database = databases.application_database()
    on_database = [each for each in joinable if database and is_on(database, each, can_query)]
    if len(on_database) != 1:
        raise InvalidJob(
            f"{len(joinable)} transactions are open, and this job could belong to any of them. "
            f"Name one {_REMEDY}"
        )
    return on_database[0]


def is_on(store: Connection, transaction: Transaction, can_query: bool = True) -> bool:
    """Whether the transaction is on the store's database.

    Without `can_query`, only the addresses are compared. That is for a transaction inherited from
    another thread or task, whose connection may be in use.
    """
    if can_query and (usable_connections := transaction.usable_connections()):
        with suppress(Exception):  # a transaction that has failed answers no query
            return any(databases.shares(store, joined) for joined in usable_connections)
    return any(map(databases.sharing(store).is_at, transaction.addresses()))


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


def join(transaction: Transaction, held: Held) -> bool:
    """Leave the jobs with the transaction. False if its COMMIT or ROLLBACK has begun meanwhile."""
    held.line, held.job = _dispatching_line(), callers.job.get()
    if not (callers.has_used(transaction) or transaction in _on_thread()):
        # A savepoint that the parent began after it started this child is none of the child's.
        held.last_savepoint = callers.last_savepoint.get()
    if held.job:
        held.handling = sys.exception()
        held.job.dispatched_in(transaction)
    if is_held := transaction.offer(held):
        transaction.write_if_committing()
    return is_held


def _dispatching_line() -> str:
    """The file and line in the application that has called queuekit."""
    frame = sys._getframe(3)  # the nearer ones are always queuekit's
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_NOT_THE_APPLICATION):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def refuse_default_file(connection: Connection) -> None:
    """Repeat the check of the default SQLite file, for engines made since it was opened."""
    if any(each.in_default_file for each in (connection.primary, *connection.fallbacks)):
        for engine in list(engines):
            default_file.refuse_beside(engine)


def postpone(held: Held, transactions: Sequence[Transaction]) -> bool:
    """Take jobs that, if pushed now, would wait for a lock on SQLite that the caller holds."""
    holder = locking(held.connection, transactions)
    # One that has only read may hold no lock at all, or stay open for long.
    if holder and not (holder.wrote and holder.send_after(held)):
        delivery_of([held]).send_regardless(locked=True)
    return holder is not None


def locking(connection: Connection, transactions: Sequence[Transaction]) -> Transaction | None:
    """The first of the transactions that is open on the SQLite file of this connection."""
    for transaction in transactions:
        if transaction.locks_file() and connection.kind != "sync":
            backend = connection.backend
            if isinstance(backend, Sharing) and any(map(backend.is_at, transaction.addresses())):
                return transaction
    return None
