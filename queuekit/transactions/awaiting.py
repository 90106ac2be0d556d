"""Lets a coroutine join the transactions of the thread that waits for it in `async_to_sync`.

Its ORM calls queue up for that thread, and its jobs take their turn among them. So only that
thread touches a transaction, and a job never lands in a savepoint that another task has open.
"""

import threading
from asyncio.events import _get_running_loop
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from asgiref.sync import AsyncToSync

from queuekit.contracts.sharing import Address
from queuekit.transactions.delivery import Delivery, Held
from queuekit.transactions.transaction import Transaction, tick

Current = Callable[[], Transaction | None]
"""Gives the transaction that a connection is in by now, if any."""


class Awaited(Transaction):
    """Stands for the waiting thread's transaction, as it was when the wait began."""

    def __init__(self, first: Transaction, current: Current) -> None:
        self._first, self._current = first, current
        self._joins, self._rank = first.joins(), first.rank()
        self._thread = threading.get_ident()
        self._lock = threading.Lock()

    def joins(self) -> bool:
        return self._joins and not self._first.over

    def rank(self) -> float:
        return self._rank

    def addresses(self) -> list[Address]:
        return self._first.addresses()

    def locks_file(self) -> bool:
        return self._first.locks_file()

    def hold(self, held: Held) -> None:
        with self._lock:
            if not (late := self.over):
                super().hold(held)
        if late:  # the wait ended after this was chosen, so the task has outlived it
            _send(held)
        elif executor := getattr(AsyncToSync.executors, "current", None):
            with suppress(RuntimeError):  # the wait is ending, and `close` hands it over
                executor.submit(self._hand_over)

    def close(self) -> None:
        with self._lock:
            self.over = True
        self._hand_over()

    def _hand_over(self) -> None:
        if threading.get_ident() != self._thread:  # an outer wait's executor took the call
            return
        with self._lock:
            arrived = self.take()
        for held in arrived:
            held.tick = tick()
            if transaction := self._current():
                transaction.hold(held)
            else:
                _send(held)


def _send(held: Held) -> None:
    delivery = Delivery([held])
    delivery.send()
    delivery.run_inline()


_awaited: ContextVar[Mapping[str, Awaited] | None] = ContextVar("queuekit_awaited", default=None)


@contextmanager
def offering(by_alias: Mapping[str, Current]) -> Iterator[None]:
    """Around the wait, on the thread that waits."""
    offer = {alias: Awaited(first, now) for alias, now in by_alias.items() if (first := now())}
    token = _awaited.set(offer)
    try:
        yield
    finally:
        for each in offer.values():
            each.close()
        _awaited.reset(token)


def offered() -> dict[str, Awaited]:
    """None to sync code, which inherits the variable too, and has its own thread's connections."""
    if not ((offer := _awaited.get()) and _get_running_loop()):
        return {}
    return {alias: each for alias, each in offer.items() if not each.over}
