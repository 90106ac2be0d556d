"""Follows the transactions of SQLAlchemy's connections.

Its events tell neither that a COMMIT has returned nor a close from a rollback, so the methods
that do are wrapped.
"""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, NestedTransaction, RootTransaction, event
from sqlalchemy import Transaction as AnyTransaction
from sqlalchemy import TwoPhaseTransaction as TwoPhase

from queuekit.contracts.sharing import Address
from queuekit.transactions import callers, drivers, joining
from queuekit.transactions.delivery import Delivery
from queuekit.transactions.hooking import wraps
from queuekit.transactions.placement import Lender
from queuekit.transactions.sqlalchemy_lending import Lending, address, can_await, finish
from queuekit.transactions.transaction import ABANDONED, ABORTED, Transaction, tick

if TYPE_CHECKING:
    from queuekit.transactions.sqlalchemy_orm import OfSession

_IN_FAILED_TRANSACTION = "25P02"

began: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
"""The tick of each savepoint, a connection's or a session's."""
FOR_SESSION = math.inf
"""In place of a tick: the savepoint stands for a session, and holds nobody else's jobs."""


class OfConnection(Transaction):
    explicit = 0
    sessions: Sequence["OfSession"] = ()
    """Those that work in it."""
    owned = False
    """Whether it is only a part of a session's transaction."""
    erred = False
    prepared: Delivery | None = None
    outermost: Any = None
    """A savepoint with which SQLite began the transaction, so that to release it is to commit."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.root = connection._transaction
        self.family = drivers.family(connection.dialect.name)
        joining.engines.add(connection.engine)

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
        savepoint = self.connection._nested_transaction
        inner = began.get(savepoint, 0) if savepoint else 0
        return inner if 0 < inner < FOR_SESSION else self.explicit

    def addresses(self) -> list[Address]:
        return [address(self.connection.engine)]

    def lenders(self) -> list[Lender]:
        usable = not self.connection.dialect.is_async or can_await()
        return [Lending(self.connection)] if usable else []

    def undo(self, since: float = 0, why: str = "") -> None:
        for each in (self, *self.sessions):
            each.drop(why, since)

    def prepare(self, since: float = 0) -> Delivery | None:
        """Write the jobs. If that fails, nothing of the transaction can commit any more."""
        if not self.held and not any(session.held for session in self.sessions):
            return None
        try:
            if self._is_aborted():
                self.undo(why=ABORTED)
                return None
            held = [*self.take(since)]
            for session in self.sessions:
                if session.held and session.commits_on(self):
                    held += session.take(since)
            delivery = Delivery(sorted(held, key=lambda each: each.tick))
            delivery.write(Lending(self.connection))
            return delivery
        except BaseException as error:
            try:
                # As for a statement of its own: translate the error, and drop a dead connection.
                self.connection._handle_dbapi_exception(error, None, None, None, None)
                raise
            finally:
                self.abort()

    def _is_aborted(self) -> bool:
        if self.family != "postgresql":
            return False
        if (aborted := drivers.is_aborted(self.driver)) is not None or not self.erred:
            return bool(aborted)
        try:
            Lending(self.connection).cursor().execute("SELECT 1")
        except Exception as error:
            if _IN_FAILED_TRANSACTION not in f"{getattr(error, 'sqlstate', '')} {error}":
                raise
            return True
        return False

    def abort(self) -> None:
        """Leave it as a failed COMMIT does. SQLAlchemy would not roll that back."""
        with suppress(Exception):
            self.root._connection_rollback_impl()
        if self.connection._nested_transaction:
            self.connection._nested_transaction._cancel()
        self.root.is_active = False
        self.undo()
        self.end()

    def commit(self, proceed: Any, subject: Any, since: float = 0) -> Delivery | None:
        delivery = self.prepared or self.prepare(since)
        try:
            proceed(subject)
        except BaseException:
            if delivery:
                delivery.fail()
                self.abort()
            raise
        return delivery

    def deliver(self, delivery: Delivery | None) -> None:
        """If a session is committing, once it has let go of its connections."""
        session = next((each for each in self.sessions if each.committing), None)
        if delivery and session:
            session.committed = [*session.committed, delivery]
        elif delivery:
            finish(delivery)


def existing(connection: Any) -> OfConnection | None:
    state: OfConnection | None = connection.__dict__.get("_queuekit")
    return state if state and state.root is connection._transaction and not state.over else None


def of(connection: Any) -> OfConnection:
    """The state of a connection that is in a transaction, which the caller is now known to use."""
    state = existing(connection)
    if state is None:
        state = connection._queuekit = OfConnection(connection)
    callers.note(state)
    for session in state.sessions:
        callers.note(session)
    return state


@wraps(RootTransaction, "__init__")
def _begin(self: Any, connection: Any) -> None:
    _begin(self, connection)
    of(connection).explicit = tick()


@wraps(Connection, "_autobegin")
def _autobegin(self: Any) -> None:
    _autobegin(self)
    if state := existing(self):
        state.explicit = 0


@event.listens_for(Engine, "after_cursor_execute")
def _executed(connection: Any, cursor: Any, sql: Any, params: Any, context: Any, many: Any) -> None:
    if connection._transaction is None:
        return
    state = of(connection)
    if (not state.wrote or state.sessions) and drivers.writes(sql, state.family):
        for each in (state, *state.sessions):
            each.wrote = True


@event.listens_for(Engine, "handle_error")
def _failed(context: Any) -> None:
    if context.connection is None or not (state := existing(context.connection)):
        return
    state.erred = True
    if (state.wrote or state.family == "mysql") and drivers.undid_writes(
        context.original_exception, state.family, state.driver
    ):
        state.undo(why=ABORTED)


@wraps(RootTransaction, "_do_commit")
def _commit(self: Any) -> None:
    if not self.is_active or not (state := existing(self.connection)):
        _commit(self)
        return
    try:
        delivery = state.commit(_commit, self)
        late = state.take()  # from a listener to the `commit` event
    finally:
        state.end()
    state.deliver(delivery)
    state.deliver(Delivery(late) if late else None)


@wraps(TwoPhase, "prepare")
def _prepare(self: Any) -> None:
    if self.is_active and (state := existing(self.connection)):
        state.prepared = state.prepared or state.prepare()
    _prepare(self)


@wraps(RootTransaction, "_close_impl")
def _close(self: Any, try_deactivate: bool = False) -> None:
    state = existing(self.connection)
    try:
        _close(self, try_deactivate)
    finally:
        if state and state.root is self:
            state.undo(why="" if try_deactivate else ABANDONED)  # it is set by a rollback
            state.end()


@wraps(NestedTransaction, "__init__")
def _savepoint(self: Any, connection: Any) -> None:
    state = of(connection)
    was_open = state.locks_file()
    _savepoint(self, connection)
    began[self] = tick()
    if state.locks_file() and not was_open:
        state.outermost = self


@wraps(NestedTransaction, "_do_commit")
def _release(self: Any) -> None:
    state = existing(self.connection)
    if not (state and state.outermost is self and state.wrote and self.is_active):
        _release(self)
        return
    since = 0 if began[self] == FOR_SESSION else began[self]
    delivery = state.commit(_release, self, since)
    for each in (state, *state.sessions):
        each.wrote = False
    state.deliver(delivery)


@wraps(NestedTransaction, "_close_impl")
def _roll_back_to(self: Any, /, *args: Any, **kwargs: Any) -> None:
    if self.is_active and (state := existing(self.connection)):
        state.undo(began.get(self, 0))
    _roll_back_to(self, *args, **kwargs)


def unwrapped(given: Any) -> Any:
    """The synchronous object behind an asynchronous one."""
    module = sys.modules.get("sqlalchemy.ext.asyncio")
    if module and isinstance(given, module.async_scoped_session):
        given = given()
    proxies = module and (
        module.AsyncConnection,
        module.AsyncTransaction,
        module.AsyncSession,
        module.AsyncSessionTransaction,
    )
    return given._proxied if proxies and isinstance(given, proxies) else given


def _resolve(given: Any) -> Sequence[Transaction] | None:
    given = unwrapped(given)
    connection: Any = given.connection if isinstance(given, AnyTransaction) else given
    if not isinstance(connection, Connection):
        return None
    if connection._transaction is None:
        connection._autobegin()
    state = of(connection)
    if state.owned:
        return state.sessions[:1]
    return [] if state.autocommits() else [state]


joining.finders.append(callers.noted)
joining.resolvers.append(_resolve)
