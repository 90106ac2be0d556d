"""The transaction of a SQLAlchemy connection."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from queuekit.contracts.sharing import Address
from queuekit.errors import QueueError
from queuekit.transactions import caches, callers, drivers, joining, sqlalchemy_adapter
from queuekit.transactions.databases import JoinedConnection
from queuekit.transactions.held import Delivery, after_failed_commit, delivery_of
from queuekit.transactions.sqlalchemy_adapter import Adapter, address, can_await, finish
from queuekit.transactions.transaction import ABORTED, Transaction, next_sequence

if TYPE_CHECKING:
    from queuekit.transactions.sqlalchemy_session import OfSession

_IN_FAILED_TRANSACTION = "25P02"

savepoint_sequences: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
"""The sequence number of each savepoint, a connection's or a session's."""
FOR_SESSION = math.inf
"""In place of that number: the savepoint stands for a session, and holds nobody else's jobs."""


def meet(engine: Any) -> None:
    """Keep track of the engines that the application uses."""
    if engine not in joining.engines:
        joining.engines.add(engine)
        caches.examine(engine)


class OfConnection(Transaction):
    explicit = 0
    sessions: Sequence["OfSession"] = ()
    """The sessions that use this connection's transaction."""
    owned = False
    """Whether it is only a part of a session's transaction."""
    erred = False
    noted: object = None
    """The `callers.snapshot` of the last caller that noted it and its sessions."""
    written: Sequence[Delivery] = ()
    """The jobs that are stored for a COMMIT which has not returned yet."""
    committing = False
    """Whether its jobs have been written, so that any more must be written at once."""
    prepared = False
    """Whether it has passed the first phase of a two-phase commit."""
    outermost: Any = None
    """A savepoint with which SQLite began the transaction, so that to release it is to commit."""

    def __init__(self, connection: Any) -> None:
        self.began = next_sequence()
        self.connection = connection
        self.root = connection._transaction
        self.family = drivers.family(connection.dialect.name)
        meet(connection.engine)

    @property
    def driver(self) -> Any:
        pooled = self.connection._dbapi_connection
        return pooled.driver_connection if pooled is not None and pooled.is_valid else None

    def autocommits(self) -> bool:
        if self.locks_file():
            return False
        pooled = self.connection._dbapi_connection
        by_driver = getattr(getattr(pooled, "dbapi_connection", None), "autocommit", None)
        return by_driver is True or bool(self.connection._is_autocommit_isolation())

    def locks_file(self) -> bool:
        return self.family == "sqlite" and drivers.sqlite_is_open(self.driver)

    def joins(self) -> bool:
        if self.owned or any(session.joins() for session in self.sessions):
            return False
        return bool(self.wrote or self.held or self.rank()) and not self.autocommits()

    def rank(self) -> float:
        savepoint = self.connection.get_nested_transaction()
        inner = savepoint_sequences.get(savepoint, 0) if savepoint else 0
        return inner if 0 < inner < FOR_SESSION else self.explicit

    def addresses(self) -> list[Address]:
        return [address(self.connection.engine)]

    def usable_connections(self) -> list[JoinedConnection]:
        usable = not self.connection.dialect.is_async or can_await()
        return [Adapter(self.connection)] if usable else []

    def is_cache(self) -> bool:
        return caches.is_cache(self.connection.engine)

    def in_block(self) -> bool:
        return self.connection._trans_context_manager is not None

    def is_harmless(self) -> bool:
        return super().is_harmless() and bool(self.root.is_active)

    def needs_rollback(self) -> bool:
        return not self.owned and self.connection.get_transaction() is self.root

    async def roll_back(self, can_await: bool) -> None:
        is_async = self.connection.dialect.is_async
        await sqlalchemy_adapter.roll_back(self.connection, is_async=is_async, can_await=can_await)

    def begin_ending(self) -> None:
        super().begin_ending()
        if self.owned:
            for session in self.sessions:
                session.ended_by = session.ended_by or self.ended_by

    def undo(self, since: float = 0, why: str = "") -> None:
        for each in (self, *self.sessions):
            each.drop(why, since)

    def write(self, since: float = 0) -> None:
        """Write the jobs. If that fails, nothing of the transaction can commit any more."""
        if not self.held and not any(session.held for session in self.sessions):
            return
        try:
            if self._is_aborted():
                self.undo(why=ABORTED)
                return
            held = [*self.take(since)]
            for session in self.sessions:
                if session.held and session.commits_on(self):
                    held += session.take(since)
            if held:
                delivery = delivery_of(sorted(held, key=lambda each: each.sequence))
                delivery.write(Adapter(self.connection), prepared=self.prepared)
                self.written = [*self.written, delivery]
        except BaseException as error:
            try:
                # As for a statement of its own: translate the error, and drop a dead connection.
                self.connection._handle_dbapi_exception(error, None, None, None, None)
                raise
            finally:
                self.abort()

    def write_if_committing(self) -> None:
        if self.committing and not self.over:
            self.write()

    def _is_aborted(self) -> bool:
        if self.family != "postgresql":
            return False
        if (aborted := drivers.is_aborted(self.driver)) is not None or not self.erred:
            return bool(aborted)
        try:
            Adapter(self.connection).cursor().execute("SELECT 1")
        except Exception as error:
            if not drivers.has_state(error, _IN_FAILED_TRANSACTION):
                raise
            return True
        return False

    def abort(self) -> None:
        """Leave it as a failed COMMIT does. SQLAlchemy would not roll that back."""
        with suppress(Exception):
            self.root._connection_rollback_impl()
        if savepoint := self.connection.get_nested_transaction():
            savepoint._cancel()
        self.root.is_active = False
        self.undo()
        self.end()

    def end(self, why: str = "") -> None:
        written, self.written = self.written, ()
        for delivery in written:
            delivery.roll_back()
        super().end(why)

    def commit(self, proceed: Any, subject: Any, since: float = 0) -> Sequence[Delivery]:
        """Write the jobs, call `proceed` to commit, and return what is then to be delivered."""
        self.write(since)
        self.committing = True
        try:
            proceed(subject)
        except BaseException as error:
            if self.written:
                for delivery in self.written:
                    after_failed_commit(delivery, error, self.family)
                self.abort()
            raise
        finally:
            self.committing = False
        if self.over:
            raise QueueError(
                "The transaction was rolled back, because a job that one of its listeners "
                "dispatched could not be stored."
            )
        written, self.written = self.written, ()
        return written

    def deliver(self, deliveries: Sequence[Delivery]) -> None:
        """Send committed jobs. If a session is committing, it does so once it has let go of its
        connections."""
        if session := next((each for each in self.sessions if each.committing), None):
            session.committed = [*session.committed, *deliveries]
            return
        for delivery in deliveries:
            finish(delivery)


def existing(connection: Any) -> OfConnection | None:
    state: OfConnection | None = connection.__dict__.get("_queuekit")
    return state if state and state.root is connection._transaction and not state.over else None


def follow(connection: Any) -> OfConnection:
    state = connection._queuekit = OfConnection(connection)
    return state


def of(connection: Any) -> OfConnection:
    """The state of a connection that is in a transaction, which the caller is now known to use."""
    state = existing(connection) or follow(connection)
    if state.noted != callers.snapshot():
        for session in state.sessions:
            callers.note(session)
        callers.note(state)
        state.noted = callers.snapshot()
    return state
