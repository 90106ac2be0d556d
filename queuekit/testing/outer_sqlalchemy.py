"""Sees through a connection's transaction that the test suite began, and binds its sessions to."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from sqlalchemy import Connection, NestedTransaction
from sqlalchemy.orm import SessionTransaction

from queuekit.testing.outer import Outer, deliver, replacing
from queuekit.transactions import joining
from queuekit.transactions import sqlalchemy_connection as core
from queuekit.transactions import sqlalchemy_session as orm
from queuekit.transactions.held import Held
from queuekit.transactions.sqlalchemy_connection import OfConnection
from queuekit.transactions.sqlalchemy_session import OfSession
from queuekit.transactions.transaction import Transaction


def see_through(outer: Outer, patches: ExitStack) -> None:
    def is_outer(state: OfConnection | None) -> bool:
        return state is not None and 0 < state.explicit < outer.test_began

    def only_outer(state: OfConnection) -> bool:
        """The application has no savepoint of its own in it."""
        return is_outer(state) and state.rank() < outer.test_began

    @replacing(patches, OfConnection, "joins")
    def joins(self: OfConnection) -> bool:
        return not only_outer(self) and joins(self)

    @replacing(patches, OfConnection, "hold")
    def hold(self: OfConnection, held: Held) -> None:
        if only_outer(self):
            deliver([held])
        else:
            hold(self, held)

    @replacing(patches, NestedTransaction, "commit")
    def release(self: Any) -> None:
        release(self)
        if (state := core.existing(self.connection)) and state.held and only_outer(state):
            deliver(state.take(core.savepoint_sequences.get(self, 0)))

    @replacing(patches, OfSession, "_committer")
    def committer(self: OfSession) -> Any:
        """A session without one delivers its jobs when it commits."""
        found = committer(self)
        return None if is_outer(found) else found

    @replacing(patches, SessionTransaction, "_connection_for_bind")
    def connect(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        """In production each session has its own connection, so a write is that of one alone."""
        connection = connect(self, *args, **kwargs)
        if (state := core.existing(connection)) and is_outer(state):
            state.sessions = [orm.of(self)]
        return connection

    @replacing(patches, joining, "choose")
    def choose(transactions: Sequence[Transaction]) -> Any:
        """The test's own session, with rows that it has not committed, yields to a newer one."""
        sharing = [
            each
            for each in transactions
            if isinstance(each, OfSession)
            and isinstance(each.session.bind, Connection)
            and is_outer(core.existing(each.session.bind))
            and each.joins()
        ]
        return choose([each for each in transactions if each not in sharing[:-1]])
