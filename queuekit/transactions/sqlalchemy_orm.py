"""Follows the transactions of SQLAlchemy's sessions, which may not have a connection yet."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import InstanceState, Session, SessionTransaction, scoped_session
from sqlalchemy.orm.session import SessionTransactionOrigin as Origin
from sqlalchemy.orm.session import SessionTransactionState as Stage
from sqlalchemy.orm.session import _sessions

from queuekit.contracts.sharing import Address
from queuekit.transactions import callers, joining, placement
from queuekit.transactions import sqlalchemy_core as core
from queuekit.transactions.delivery import Delivery
from queuekit.transactions.hooking import wraps
from queuekit.transactions.placement import Lender
from queuekit.transactions.sqlalchemy_lending import address, finish
from queuekit.transactions.transaction import ABANDONED, Transaction, tick

_UNSEEN_SAVEPOINT = 0.5
"""The rank of one that began before this module was loaded: explicit, and below any tick."""


class OfSession(Transaction):
    connections: Sequence[core.OfConnection] = ()
    committing = False
    committed: Sequence[Delivery] = ()

    def __init__(self, root: Any) -> None:
        self.root = root
        self.session = root.session
        self.explicit = tick() if root.origin is Origin.BEGIN else 0
        if self.session.bind is not None:
            joining.engines.add(self.session.bind.engine)

    def joins(self) -> bool:
        # Its connections end first, and `after_commit` and `after_rollback` listeners run then.
        if self.over or self.root._state in (Stage.COMMITTED, Stage.CLOSED):
            return False
        if self.held or not self.session._is_clean():
            return True
        return bool(self.wrote or self.rank()) and not self.autocommits()

    def autocommits(self) -> bool:
        if self.connections:
            return all(not each.over and each.autocommits() for each in self.connections)
        if (bind := self.session.bind) is None:
            return False
        level = bind._execution_options.get("isolation_level")
        return bool((level or bind.dialect._on_connect_isolation_level) == "AUTOCOMMIT")

    def rank(self) -> float:
        savepoint = self.session._nested_transaction
        own = core.began.get(savepoint, _UNSEEN_SAVEPOINT) if savepoint else self.explicit
        parts = (each for each in self.connections if each.owned and not each.over)
        return max([own, *(each.rank() for each in parts)])

    def addresses(self) -> list[Address]:
        engines = [each.connection.engine for each in self.connections]
        if not engines:
            with suppress(UnboundExecutionError):
                engines = [self.session.get_bind().engine]
        return list(map(address, engines))

    def lenders(self) -> list[Lender]:
        return [lender for each in self.connections if not each.over for lender in each.lenders()]

    def commits_on(self, connection: core.OfConnection) -> bool:
        """Whether the jobs go with this connection's commit."""
        return bool(self.session._is_clean()) and connection is self._carrier()

    def _carrier(self) -> core.OfConnection | None:
        """Of several, one that has written, and of those the one on DATABASE_URL."""
        choices = [each for each in self.connections if each.wrote] or self.connections
        choices = [each for each in choices if not each.over]
        if len(choices) > 1 and (database := placement.application_database()):
            choices = [each for each in choices if joining.is_on(database, each)] or choices
        return choices[0] if choices else None

    def attach(self, connection: Any, transaction: Any, commits: bool) -> None:
        state = core.of(connection)
        state.sessions = [*(each for each in state.sessions if not each.over), self]
        self.connections = [*self.connections, state]
        if commits and transaction is state.root:
            state.owned, state.explicit = True, 0
        elif commits:
            core.began[transaction] = core.FOR_SESSION

    def leave(self, stage: Stage) -> None:
        """Inside a connection's own transaction, jobs stay with the rows that stay."""
        carrier = self._carrier() if self.held else None
        if carrier and not carrier.owned:
            commits = self.root._connections[carrier.connection][2]
            if stage is Stage.COMMITTED or (self.wrote and not commits):
                carrier.held = sorted([*carrier.held, *self.take()], key=lambda each: each.tick)
        elif self.held and stage is Stage.COMMITTED:
            self.committed = [*self.committed, Delivery(self.take())]
        self.end(ABANDONED)


def of(transaction: Any) -> OfSession:
    while transaction._parent:
        transaction = transaction._parent
    state: OfSession | None = transaction.__dict__.get("_queuekit")
    if state is None:
        state = transaction._queuekit = OfSession(transaction)
        # It has connections already only if it began before this module was loaded.
        for connection, own, commits, _ in set(transaction._connections.values()):
            state.attach(connection, own, commits)
        state.wrote = bool(transaction._new or transaction._dirty or transaction._deleted)
    return state


@event.listens_for(Session, "after_transaction_create")
def _created(session: Any, transaction: Any) -> None:
    callers.note(of(transaction))
    if transaction.nested:
        core.began[transaction] = tick()


@event.listens_for(Session, "after_begin")
def _connected(session: Any, transaction: Any, connection: Any) -> None:
    _, own, commits, _ = transaction._connections[connection]
    if transaction.nested:  # the session's savepoint may be older than the database's
        core.began[own] = core.began.get(transaction, 0)
    else:
        of(transaction).attach(connection, own, commits)


@wraps(Session, "begin")
def _begin(self: Any, nested: bool = False) -> Any:
    only_for_savepoint = nested and self._transaction is None
    transaction = _begin(self, nested)
    if only_for_savepoint:
        of(transaction).explicit = 0
    return transaction


@wraps(Session, "_before_attach")
def _add_or_delete(self: Any, /, *args: Any) -> Any:
    result = _add_or_delete(self, *args)
    callers.note(of(self._transaction))
    return result


@wraps(InstanceState, "_modified_event")
def _modify(self: Any, /, *args: Any, **kwargs: Any) -> None:
    _modify(self, *args, **kwargs)
    session: Any = self.session_id and _sessions.get(self.session_id)
    if session and session._transaction:
        callers.note(of(session._transaction))


@wraps(SessionTransaction, "commit")
def _commit(self: Any, /, *args: Any, **kwargs: Any) -> None:
    state = of(self)
    unconnected = state.held and not state.connections and self is state.root
    if unconnected and self.is_active and self.session._is_clean():  # no flush will connect it
        with suppress(UnboundExecutionError):
            self.session.connection()
    if state.committing or not self._is_transaction_boundary:
        _commit(self, *args, **kwargs)
        return
    state.committing = True
    try:
        _commit(self, *args, **kwargs)
    except BaseException:
        if not state.root.is_active and not state.over:
            state.end()
        raise
    finally:
        state.committing = False
        deliveries, state.committed = state.committed, ()
        for delivery in deliveries:
            finish(delivery)


@wraps(SessionTransaction, "rollback")
def _roll_back(self: Any, /, *args: Any, **kwargs: Any) -> None:
    if self._rollback_can_be_called():
        boundary = self
        while not boundary._is_transaction_boundary:  # a flush has failed
            boundary = boundary._parent
        of(self).drop(since=core.began.get(boundary, 0))
        if self._parent is None:
            of(self).end()
    _roll_back(self, *args, **kwargs)


@wraps(SessionTransaction, "close")
def _close(self: Any, /, *args: Any, **kwargs: Any) -> None:
    if self._parent is None:
        of(self).leave(self._state)
    elif self.nested and self._state not in (Stage.COMMITTED, Stage.CLOSED):
        of(self).drop(ABANDONED if self.is_active else "", core.began.get(self, 0))
    _close(self, *args, **kwargs)


def _resolve(given: Any) -> Sequence[Transaction] | None:
    given = core.unwrapped(given)
    if isinstance(given, scoped_session):
        given = given()
    session = given.session if isinstance(given, SessionTransaction) else given
    if not isinstance(session, Session):
        return None
    state = of(session._autobegin_t())
    if state.over or state.root._state is Stage.COMMITTED:
        return []
    return [state] if state.joins() or not state.autocommits() else []


def _adopt_open_sessions() -> None:
    """A program may first import its jobs, and so queuekit, in the middle of a transaction."""
    frame: Any = sys._getframe()
    while frame and _sessions:
        for value in [*frame.f_locals.values(), *frame.f_globals.values()]:
            if issubclass(type(value), scoped_session):
                with suppress(Exception):  # its scope may be a request, and there is none
                    value = value() if value.registry.has() else None
            elif type(value).__name__ == "AsyncSession":
                value = core.unwrapped(value)
            if issubclass(type(value), Session) and value._transaction:
                callers.note(of(value._transaction))
        frame = frame.f_back


joining.resolvers.append(_resolve)
_adopt_open_sessions()
