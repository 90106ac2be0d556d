"""queuekit's own connections to a server, of which it holds as few as its work needs.

A server allows only so many, and they are shared by every worker and by the application.
"""

import os
import random
import re
import threading
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Engine

from queuekit.contracts import system
from queuekit_sql.dialects import Dialect
from queuekit_sql.dialects.base import MOST_CONNECTIONS
from queuekit_sql.pool import Checkout, Pool

NO_FREE_CONNECTION = re.compile(
    r"too many (clients|connections)|connection slots|max_user_connections|no more connections",
    re.IGNORECASE,
)

_WORTH_ANOTHER = 0.02
"""Another connection is opened once callers have waited for so many seconds within one second."""
_IDLE_SECONDS, _LIFETIME = 1.0, 5.0
"""A connection that is not kept is closed after so long without use, or once it is so old. That
gives the other processes their turn on a server that has no connection left."""
_CROWDED_FOR, _CROWDED_LIFETIME = 10.0, 0.5
"""For so long after the server has had none left, connections last only for the shorter time."""
_RETRY_PAUSE = 0.1


class ServerPool(Pool):
    """A process keeps one connection for good, unless it is a worker's runner.

    Idle connections stay checked out of the engine, since a checkout costs as much as a statement.
    """

    def __init__(self, engine: Engine, dialect: Dialect, timeout: float) -> None:
        super().__init__(engine, dialect, owned=True)
        self._timeout = timeout
        self._was_closed = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition(threading.Lock())
        self._idle: list[Checkout] = []
        self._open = self._waiters = 0
        self._waited, self._waited_since = 0.0, 0.0
        self._next_try = self._crowded_until = 0.0
        self._is_sweeping = False

    def give_back(self, checkout: Checkout) -> None:
        checkout.session.committing = False
        checkout.idle_since = now = time.monotonic()
        with self._changed:
            is_surplus = self._open > self._kept
            if not (is_surplus and self._is_too_old(checkout, now)):
                self._idle.append(checkout)
                if self._waiters:
                    self._changed.notify()
                if is_surplus and not self._is_sweeping:
                    with suppress(RuntimeError):  # No thread starts once the interpreter exits.
                        threading.Thread(target=self._sweep, daemon=True).start()
                        self._is_sweeping = True
                return
        self._close(checkout)

    def detach(self, checkout: Checkout) -> Any:
        self._count_one_less()
        return super().detach(checkout)

    def close(self) -> None:
        if self._pid != os.getpid():
            self._start_afresh()
        with self._changed:
            idle, self._idle, self._was_closed = self._idle, [], True
        for checkout in idle:
            self._close(checkout)
        super().close()

    @property
    def _kept(self) -> int:
        """Background work can use a pool after `close`, and nobody would close it again."""
        return 0 if system.is_runner or self._was_closed else 1

    def _is_too_old(self, checkout: Checkout, now: float) -> bool:
        lifetime = _CROWDED_LIFETIME if now < self._crowded_until else _LIFETIME
        return now - checkout.opened_at > lifetime

    def _check_out(self) -> Checkout:
        if self._pid != os.getpid():
            self._start_afresh()
        deadline = time.monotonic() + self._timeout
        while not (idle := self._wait_for_turn(deadline)):
            try:
                return super()._check_out()
            except BaseException as error:
                is_crowded = bool(NO_FREE_CONNECTION.search(str(error)))
                if is_crowded:
                    self._next_try = time.monotonic() + _RETRY_PAUSE * random.uniform(0.5, 1.5)
                    self._crowded_until = self._next_try + _CROWDED_FOR
                self._count_one_less()
                if not is_crowded or time.monotonic() >= deadline:
                    raise
        return idle

    def _wait_for_turn(self, deadline: float) -> Checkout | None:
        """Return an idle connection, or None once the caller is to open another."""
        with self._changed:
            while not self._idle:
                now = time.monotonic()
                if now - self._waited_since > 1:
                    self._waited, self._waited_since = 0, now
                wait = max(_WORTH_ANOTHER - self._waited if self._open else 0, self._next_try - now)
                if self._open >= MOST_CONNECTIONS:
                    if (wait := deadline - now) <= 0:
                        raise TimeoutError(f"all its {MOST_CONNECTIONS} connections stay busy")
                elif wait <= 0:
                    self._open, self._waited = self._open + 1, 0
                    return None
                self._waiters += 1
                try:
                    self._changed.wait(wait)
                finally:
                    self._waiters -= 1
                self._waited += time.monotonic() - now
            return self._idle.pop()

    def _close(self, checkout: Checkout) -> None:
        super()._close(checkout)
        self._count_one_less()

    def _count_one_less(self) -> None:
        with self._changed:
            self._open -= 1
            self._changed.notify()

    def _sweep(self) -> None:
        """Close the connections that have not been needed, for as long as there are too many."""
        while True:
            time.sleep(_IDLE_SECONDS / 4)
            with self._changed:
                if (surplus := self._open - self._kept) <= 0:
                    self._is_sweeping = False
                    return
                since = time.monotonic() - _IDLE_SECONDS
                unused = [each for each in self._idle[:surplus] if each.idle_since <= since]
                self._idle = [each for each in self._idle if each not in unused]
            for checkout in unused:
                self._close(checkout)
