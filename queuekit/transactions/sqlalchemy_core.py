"""Follows the transactions of SQLAlchemy's connections.

Its events do not tell that a COMMIT has returned, or a close from a rollback, so the methods that
do are wrapped.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine, NestedTransaction, RootTransaction
from sqlalchemy.engine import Transaction as AnyTransaction
from sqlalchemy.engine import TwoPhaseTransaction as TwoPhase
from sqlalchemy.engine.default import DefaultDialect

from queuekit.transactions import callers, drivers, hooking, joining, leftovers
from queuekit.transactions.patching import Patches, Unsupported
from queuekit.transactions.sqlalchemy_connection import (
    FOR_SESSION,
    existing,
    of,
    savepoint_sequences,
)
from queuekit.transactions.transaction import (
    ABANDONED,
    ABORTED,
    Transaction,
    begin_savepoint,
    next_sequence,
)

# These are all the private names that are used to follow a connection, besides those wrapped below.
patches = Patches()
patches.requires(
    Connection,
    "_transaction _dbapi_connection _trans_context_manager _execution_options "
    "_is_autocommit_isolation _handle_dbapi_exception",
)
patches.requires(RootTransaction, "_connection_rollback_impl")
patches.requires(NestedTransaction, "_cancel")
patches.requires(DefaultDialect, "_on_connect_isolation_level")
wraps = patches.wraps


def listens(to: Patches, target: Any, name: str, dispatcher: Any = None) -> Callable[[Any], Any]:
    """As `event.listens_for`, once the patches are applied."""
    if not hasattr((dispatcher or target).dispatch, name):
        raise Unsupported(f"it has no event {name}")
    return lambda listener: to.then(lambda: event.listen(target, name, listener))


@wraps(RootTransaction, "__init__")
def _begin(self: Any, connection: Any) -> None:
    _begin(self, connection)
    of(connection).explicit = next_sequence()


@wraps(Connection, "_autobegin")
def _autobegin(self: Any) -> None:
    _autobegin(self)
    if state := existing(self):
        state.explicit = 0


@listens(patches, Engine, "after_cursor_execute")
def _executed(connection: Any, cursor: Any, sql: Any, params: Any, context: Any, many: Any) -> None:
    if connection._transaction is None:
        return
    state = connection.__dict__.get("_queuekit")
    # Usually the same caller goes on in the same transaction, and there is nothing to note.
    if not state or state.over or state.noted != callers.snapshot():
        state = of(connection)
    known = state.wrote
    for session in state.sessions:
        known = known and session.wrote
    if not known and drivers.writes(sql, state.family):
        for each in (state, *state.sessions):
            each.wrote = True


@listens(patches, Engine, "handle_error", DefaultDialect)
def _failed(context: Any) -> None:
    if context.connection is None or not (state := existing(context.connection)):
        return
    state.erred = True
    if (state.wrote or state.family == "mysql") and drivers.undid_writes(
        context.original_exception, state.family, state.driver
    ):
        state.undo(why=ABORTED)


@wraps(RootTransaction, "commit")
def _commit(self: Any) -> None:
    if not self.is_active or not (state := existing(self.connection)):
        _commit(self)
        return
    state.begin_ending()
    try:
        deliveries = state.commit(_commit, self)
    finally:
        state.end()
    if deliveries:
        state.deliver(deliveries)


@wraps(TwoPhase, "prepare")
def _prepare(self: Any) -> None:
    if state := existing(self.connection) if self.is_active else None:
        state.begin_ending()
        state.write()
    _prepare(self)
    if state:
        state.prepared = True


@wraps(RootTransaction, "rollback")
def _roll_back(self: Any) -> None:
    _end(self, _roll_back, why="")


@wraps(RootTransaction, "close")
def _close(self: Any) -> None:
    _end(self, _close, why=ABANDONED)


def _end(root: Any, proceed: Callable[[Any], None], why: str) -> None:
    if not (state := existing(root.connection)) or state.root is not root:
        proceed(root)
        return
    state.begin_ending()
    try:
        proceed(root)
    finally:
        state.undo(why=why)
        state.end()


@wraps(NestedTransaction, "__init__")
def _savepoint(self: Any, connection: Any) -> None:
    state = of(connection)
    was_open = state.locks_file()
    _savepoint(self, connection)
    savepoint_sequences[self] = begin_savepoint()
    if state.locks_file() and not was_open:
        state.outermost = self


@wraps(NestedTransaction, "commit")
def _release(self: Any) -> None:
    state = existing(self.connection)
    if not (state and state.outermost is self and state.wrote and self.is_active):
        _release(self)
        return
    since = 0 if savepoint_sequences[self] == FOR_SESSION else savepoint_sequences[self]
    deliveries = state.commit(_release, self, since)
    for each in (state, *state.sessions):
        each.wrote = False
    if deliveries:
        state.deliver(deliveries)


@wraps(NestedTransaction, "rollback")
def _roll_back_to(self: Any) -> None:
    _undo_savepoint(self)
    _roll_back_to(self)


@wraps(NestedTransaction, "close")
def _close_savepoint(self: Any) -> None:
    _undo_savepoint(self)
    _close_savepoint(self)


def _undo_savepoint(savepoint: Any) -> None:
    if savepoint.is_active and (state := existing(savepoint.connection)):
        state.undo(savepoint_sequences.get(savepoint, 0))


def unwrapped(given: Any) -> Any:
    """The synchronous object behind an asynchronous one."""
    module = sys.modules.get("sqlalchemy.ext.asyncio")
    if module and isinstance(given, module.async_scoped_session):
        given = given()
    if module and isinstance(given, module.AsyncSession):
        return given.sync_session
    if module and isinstance(given, module.AsyncConnection):
        return given.sync_connection
    if module and isinstance(given, module.AsyncTransaction | module.AsyncSessionTransaction):
        return given.sync_transaction
    return given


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


patches.then(lambda: joining.resolvers.append(_resolve))
patches.then(leftovers.guard_jobs)
patches.then(lambda: hooking.follow(hooking.STARLETTE))
