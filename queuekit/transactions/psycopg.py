"""Writes jobs at once on a bare psycopg connection, which announces no commit."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from queuekit.errors import InvalidJob
from queuekit.transactions.databases import Known
from queuekit.transactions.held import Held, delivery_of

T = TypeVar("T")

_known: WeakKeyDictionary[Any, Known] = WeakKeyDictionary()


class Direct:
    family = "postgresql"
    driver = "psycopg"
    paramstyle = "format"

    def __init__(self, connection: Any, held: Sequence[Held]) -> None:
        self._connection = connection
        self.delivery = delivery_of(held)
        self._loop: asyncio.AbstractEventLoop | None = None
        self.is_async = inspect.iscoroutinefunction(connection.commit)

    @property
    def known(self) -> Known:
        return _known.setdefault(self._connection, Known())

    def cursor(self) -> Any:
        return plain_cursor(self._connection, self._loop if self.is_async else None)

    def wait(self, work: Callable[[], T]) -> T:
        return work()

    def write(self) -> None:
        if self.is_async and self._loop is None:
            raise InvalidJob("transaction= is an AsyncConnection, so use adispatch.")
        self._insert()

    def _insert(self) -> None:
        if refused := self.delivery.write_for_workers(self, self._connection):
            raise InvalidJob(
                f"transaction= is a psycopg connection to a database that has neither the queue of "
                f"the connection {refused[0].name} nor its outbox. Point DATABASE_URL at that "
                "database, or dispatch after the commit."
            )

    async def awrite(self) -> None:
        self._loop = asyncio.get_running_loop()
        await write_on_thread(self.write)


async def write_on_thread(write: Callable[[], None]) -> None:
    """If the caller is cancelled, this still waits for the end of the write. Otherwise its rows
    could follow the caller's rollback, into the next transaction."""
    writing = asyncio.ensure_future(asyncio.to_thread(write))
    try:
        await asyncio.shield(writing)
    except asyncio.CancelledError:
        await asyncio.gather(writing, return_exceptions=True)
        raise


def plain_cursor(connection: Any, loop: asyncio.AbstractEventLoop | None) -> Any:
    """Not the connection's own kind, whose rows or placeholders may be anything.

    An async connection needs its `loop`, and the cursor is then for another thread.
    """
    if not hasattr(connection, "pgconn"):
        return connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)
    psycopg = sys.modules["psycopg"]
    kind = psycopg.AsyncCursor if loop else psycopg.Cursor
    cursor = kind(connection, row_factory=psycopg.rows.tuple_row)
    return (
        _Blocking(cursor, lambda c: asyncio.run_coroutine_threadsafe(c, loop).result())
        if loop
        else cursor
    )


class _Blocking:
    """An async cursor, as another thread uses it."""

    def __init__(self, cursor: Any, run: Callable[[Any], Any]) -> None:
        self._cursor, self._run = cursor, run

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cursor, name)
        return (lambda *args: self._run(found(*args))) if callable(found) else found
