"""Follows the transactions of SQLAlchemy's sessions."""

import asyncio
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import InstanceState, Session, SessionTransaction, scoped_session
from sqlalchemy.orm.identity import IdentityMap
from sqlalchemy.orm.session import SessionTransactionState as Stage
from sqlalchemy.orm.session import _sessions

from queuekit.transactions import callers, joining
from queuekit.transactions.patching import Patches
from queuekit.transactions.sqlalchemy_adapter import finish
from queuekit.transactions.sqlalchemy_connection import savepoint_sequences
from queuekit.transactions.sqlalchemy_core import listens, unwrapped
from queuekit.transactions.sqlalchemy_session import of
from queuekit.transactions.transaction import ABANDONED, Transaction, begin_savepoint

# These are all the private names that are used to follow a session, besides those imported above
# and those wrapped below.
patches = Patches()
patches.requires(
    Session, "_transaction _trans_context_manager _new _deleted _is_clean _autobegin_t"
)
patches.requires(
    SessionTransaction,
    "_parent _state _connections _new _dirty _deleted _rollback_can_be_called",
)
patches.requires(IdentityMap, "_modified")
patches.requires(Stage, "COMMITTED CLOSED")
wraps = patches.wraps


def _is_flush(transaction: Any) -> bool:
    """Each flush has a SessionTransaction of its own, which the database never hears of."""
    return transaction._parent is not None and not transaction.nested


@wraps(Session, "__init__")
def _make(self: Any, /, *args: Any, **kwargs: Any) -> None:
    _make(self, *args, **kwargs)
    callers.note_session(self)


def _take_back_sessions() -> None:
    """A task that hands its session to `to_thread` or `wait_for` never sees the notes that are
    made there. Yet the transaction that is left open on the session is the task's."""
    for session in callers.sessions_of_task():
        if transaction := session._transaction:
            user = (state := of(transaction)).latest_user
            if user and not callers.is_running_task(user) and state.joins():
                callers.note(state)


@listens(patches, Session, "after_transaction_create")
def _created(session: Any, transaction: Any) -> None:
    if not _is_flush(transaction):
        callers.note(of(transaction))
    if transaction.nested:
        savepoint_sequences[transaction] = begin_savepoint()


@listens(patches, Session, "after_begin")
def _connected(session: Any, transaction: Any, connection: Any) -> None:
    _, own, commits, _ = transaction._connections[connection]
    if transaction.nested:  # the session's savepoint may be older than the database's
        savepoint_sequences[own] = savepoint_sequences.get(transaction, 0)
    else:
        of(transaction).attach(connection, own, commits)


@wraps(Session, "begin")
def _begin(self: Any, nested: bool = False) -> Any:
    only_for_savepoint = nested and self._transaction is None
    transaction = _begin(self, nested)
    if only_for_savepoint:
        of(transaction).explicit = 0
    return transaction


@listens(patches, Session, "before_attach")
def _added(session: Any, instance: Any) -> None:
    _note(session)


def _note(session: Any) -> None:
    if session._transaction:
        callers.note(of(session._transaction))


def _follow_deletions(method: str) -> None:
    """No event tells that an object has been marked for deletion."""

    @wraps(Session, method)
    def delete(self: Any, /, *args: Any, **kwargs: Any) -> None:
        delete(self, *args, **kwargs)
        _note(self)


_follow_deletions("delete")
if hasattr(Session, "delete_all"):  # SQLAlchemy 2.1 added it
    _follow_deletions("delete_all")


@wraps(InstanceState, "_modified_event")
def _modify(self: Any, /, *args: Any, **kwargs: Any) -> None:
    _modify(self, *args, **kwargs)
    session: Any = self.session_id and _sessions.get(self.session_id)
    if session and session._transaction:
        callers.note(state := of(session._transaction))
        if state.unchanged:
            state.unchanged.discard(self)


@wraps(SessionTransaction, "commit")
def _commit(self: Any, /, *args: Any, **kwargs: Any) -> None:
    if _is_flush(self):
        _commit(self, *args, **kwargs)
        return
    state = of(self)
    unconnected = state.held and not state.connections and self is state.root
    if unconnected and self.is_active and not state.has_changes():  # no flush will connect it
        with suppress(UnboundExecutionError):
            self.session.connection()
    if state.committing:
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
        if self._parent is None:
            of(self).begin_ending()
        boundary = self
        while _is_flush(boundary):
            boundary = boundary._parent
        of(self).drop(since=savepoint_sequences.get(boundary, 0))
        if self._parent is None:
            of(self).end()
    _roll_back(self, *args, **kwargs)


@wraps(SessionTransaction, "close")
def _close(self: Any, /, *args: Any, **kwargs: Any) -> None:
    if self._parent is None:
        of(self).leave(self._state)
    elif self.nested and self._state not in (Stage.COMMITTED, Stage.CLOSED):
        of(self).drop(ABANDONED if self.is_active else "", savepoint_sequences.get(self, 0))
    _close(self, *args, **kwargs)


def _resolve(given: Any) -> Sequence[Transaction] | None:
    given = unwrapped(given)
    if isinstance(given, scoped_session):
        given = given()
    session = given.session if isinstance(given, SessionTransaction) else given
    if not isinstance(session, Session):
        return None
    state = of(session._autobegin_t())
    if state.over or state.root._state is Stage.COMMITTED:
        return []
    callers.note(state)
    return [state] if state.joins() or not state.autocommits() else []


def _adopt_open_sessions() -> None:
    """A program may first import its jobs, and so queuekit, in the middle of a transaction.

    Nothing says whose such a transaction is, unless the importing code is all that is running.
    """
    if sessions := [each for each in list(_sessions.values()) if each._transaction]:
        alone = threading.active_count() == 1 and "gevent.monkey" not in sys.modules
        with suppress(RuntimeError):  # no event loop is running
            alone = alone and len(asyncio.all_tasks()) == 1
        for session in sessions:
            state = of(session._transaction)
            state.owner_unknown = not alone
            callers.note(state, None if alone else callers.UNKNOWN)


patches.then(lambda: joining.resolvers.append(_resolve))
patches.then(lambda: joining.refreshers.append(_take_back_sessions))
patches.then(_adopt_open_sessions)
