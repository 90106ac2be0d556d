"""The transaction of a SQLAlchemy session, which may not have a connection yet."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import SessionTransactionOrigin as Origin
from sqlalchemy.orm.session import SessionTransactionState as Stage

from queuekit.contracts.sharing import Address
from queuekit.transactions import caches, callers, databases, joining, sqlalchemy_adapter
from queuekit.transactions import sqlalchemy_connection as core
from queuekit.transactions.databases import JoinedConnection
from queuekit.transactions.held import Delivery, delivery_of
from queuekit.transactions.sqlalchemy_adapter import address
from queuekit.transactions.transaction import ABANDONED, Transaction, next_sequence

_UNSEEN_SAVEPOINT = 0.5
"""The rank of one that began before this module was loaded: explicit, and older than any other."""


class OfSession(Transaction):
    connections: Sequence[core.OfConnection] = ()
    latest_user: object = None
    """The identity of its latest user, if that made the session or is a child of its maker."""
    committing = False
    committed: Sequence[Delivery] = ()
    unchanged: set[Any] | None = None
    """The states of objects that were assigned to, and found to have kept their values."""
    _is_durable = False

    def __init__(self, root: Any) -> None:
        self.root = root
        self.session = root.session
        self.began = next_sequence()
        self.explicit = self.began if root.origin is Origin.BEGIN else 0
        if self.session.bind is not None:
            core.meet(self.session.bind.engine)

    def joins(self) -> bool:
        # Its connections end first, and `after_commit` and `after_rollback` listeners run then.
        if self.over or self.root._state in (Stage.COMMITTED, Stage.CLOSED):
            return False
        if self.held or self.has_changes():
            return True
        return bool(self.wrote or self.rank()) and not self.autocommits()

    def used_by(self, caller: object) -> None:
        # A pooled thread's own session is also used by requests that know nothing of its maker.
        self.latest_user = caller if callers.knows(self.session) else None

    def has_changes(self) -> bool:
        """Whether a flush would write anything."""
        return bool(self.session._new) or next(self._changed(), None) is not None

    def _changed(self) -> Iterator[Any]:
        """The states of the objects that a flush would write.

        Assigning an attribute the value that it has makes an object dirty, but changes nothing.
        Such objects are remembered, or a loop of assignments and dispatches would compare them all
        again for each dispatch. The collections are copied, as another thread may change them.
        """
        session = self.session
        yield from list(session._new)
        yield from list(session._deleted)
        if not (dirty := session.identity_map._modified):
            return
        unchanged = self.unchanged = self.unchanged or set()
        for state in dirty - unchanged:
            try:
                changed = session.is_modified(state.object)
            except Exception:  # its values cannot be compared, or it is being flushed
                changed = True
            if changed:
                yield state
            else:
                unchanged.add(state)

    def is_cache(self) -> bool:
        if caches.in_memory and not self._is_durable:
            with suppress(Exception):  # it may be unbound, or choose a bind by more than the class
                if all(map(caches.is_cache, self._engines_in_play())):
                    return True
            self._is_durable = bool(self.held or self.wrote)
        return False

    def _engines_in_play(self) -> Iterator[Any]:
        """Those that it has written to or is about to, or else all that it is using."""
        written = [each.connection.engine for each in self.connections if each.wrote]
        yield from written
        mappers = set()
        for state in self._changed():
            if state.mapper not in mappers:
                mappers.add(state.mapper)
                yield self.session.get_bind(state.mapper).engine
        if not (written or mappers):
            yield from self._engines() or [self.session.get_bind().engine]

    def in_block(self) -> bool:
        return self.session._trans_context_manager is not None

    def is_harmless(self) -> bool:
        return super().is_harmless() and bool(self.root.is_active)

    def needs_rollback(self) -> bool:
        return self.session.get_transaction() is self.root

    async def roll_back(self, can_await: bool) -> None:
        is_async = any(each.connection.dialect.is_async for each in self.connections)
        await sqlalchemy_adapter.roll_back(self.session, is_async=is_async, can_await=can_await)

    def autocommits(self) -> bool:
        if self.connections:
            return all(not each.over and each.autocommits() for each in self.connections)
        if (bind := self.session.bind) is None:
            return False
        level = bind._execution_options.get("isolation_level")
        return bool((level or bind.dialect._on_connect_isolation_level) == "AUTOCOMMIT")

    def rank(self) -> float:
        savepoint = self.session.get_nested_transaction()
        own = (
            core.savepoint_sequences.get(savepoint, _UNSEEN_SAVEPOINT)
            if savepoint
            else self.explicit
        )
        parts = (each for each in self.connections if each.owned and not each.over)
        return max([own, *(each.rank() for each in parts)])

    def addresses(self) -> list[Address]:
        if not (engines := self._engines()):
            with suppress(UnboundExecutionError):
                engines = [self.session.get_bind().engine]
        return list(map(address, engines))

    def _engines(self) -> list[Any]:
        return [each.connection.engine for each in self.connections]

    def usable_connections(self) -> list[JoinedConnection]:
        return [
            joined
            for each in self.connections
            if not each.over
            for joined in each.usable_connections()
        ]

    def write_if_committing(self) -> None:
        for connection in self.connections:
            connection.write_if_committing()

    def commits_on(self, connection: core.OfConnection) -> bool:
        """Whether the jobs go with this connection's commit."""
        return bool(self.session._is_clean()) and connection is self._committer()

    def _committer(self) -> core.OfConnection | None:
        """The connection whose commit the jobs go with: one that has written if possible, and of
        those the one on DATABASE_URL."""
        choices = [each for each in self.connections if each.wrote] or self.connections
        choices = [each for each in choices if not each.over]
        if len(choices) > 1 and (database := databases.application_database()):
            choices = [each for each in choices if joining.is_on(database, each)] or choices
        return choices[0] if choices else None

    def attach(self, connection: Any, transaction: Any, commits: bool) -> None:
        state = core.existing(connection) or core.follow(connection)
        state.sessions = [each for each in (*state.sessions, self) if not each.over]
        state.noted = None
        self.connections = [*self.connections, state]
        # If it takes over a transaction or a savepoint of the connection's, it is as old as that.
        is_root = transaction is state.root
        began = state.began if is_root else core.savepoint_sequences.get(transaction, state.began)
        self.began = min(self.began, began)
        if commits and is_root:
            state.owned, state.explicit = True, 0
        elif commits:
            core.savepoint_sequences[transaction] = core.FOR_SESSION

    def leave(self, stage: Stage) -> None:
        """The session's transaction is being closed.

        It may have run inside a transaction that the caller opened on the connection. If its
        writes remain in that transaction, its jobs go to the connection, which commits them.
        """
        if self.ended_by is None:
            self.begin_ending()
        committer = self._committer() if self.held else None
        if committer and not committer.owned:
            commits = self.root._connections[committer.connection][2]
            if stage is Stage.COMMITTED or (self.wrote and not commits):
                self.hand_over(committer)
        elif self.held and stage is Stage.COMMITTED:
            self.committed = [*self.committed, delivery_of(self.take())]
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
