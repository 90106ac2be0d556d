"""A SQLAlchemy connection, as a backend uses it, and what differs under asyncio."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Engine
from sqlalchemy.util import concurrency

from queuekit.contracts.sharing import Address
from queuekit.transactions import drivers
from queuekit.transactions.databases import Known
from queuekit.transactions.held import Delivery

T = TypeVar("T")

_known: WeakKeyDictionary[Any, Known] = WeakKeyDictionary()
_await = getattr(concurrency, "await_", None) or concurrency.await_only


class Adapter:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.family = drivers.family(connection.dialect.name)
        self.driver: str = connection.dialect.driver
        self.paramstyle: str = connection.dialect.paramstyle

    @property
    def known(self) -> Known:
        pool = self._connection.engine.pool
        return _known[pool] if pool in _known else _known.setdefault(pool, Known())

    def cursor(self) -> Any:
        return self._connection.connection.cursor()

    def wait(self, work: Callable[[], T]) -> T:
        return _await(asyncio.to_thread(work)) if can_await() else work()


def can_await() -> bool:
    """Whether this code runs for an AsyncSession or an AsyncConnection."""
    try:
        return bool(concurrency.in_greenlet())
    except (ImportError, ValueError, AttributeError):  # greenlet is not installed
        return False


async def roll_back(subject: Any, *, is_async: bool, can_await: bool) -> None:
    """Roll back a session or a connection whose own code has left its transaction open."""
    if is_async and not can_await:
        raise RuntimeError("it is asynchronous, and its event loop is not running")
    # If its `with begin()` block was entered and never left, it would refuse all further work.
    subject._trans_context_manager = None
    if is_async:
        await concurrency.greenlet_spawn(subject.rollback)
    else:
        subject.rollback()


def finish(delivery: Delivery) -> None:
    await_ = _await if can_await() else None
    delivery.send(await_)
    delivery.run_inline(await_)


def address(engine: Engine) -> Address:
    url = engine.url
    return Address(drivers.family(engine.name), url.database or "", url.host or "", url.port)
