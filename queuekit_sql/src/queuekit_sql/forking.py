"""Keeps connections from being shared across a fork.

A SQLite connection must not even exist at that moment. The child would inherit SQLite's note
that the file is locked, but not the locks, and so write to a log that others are free to delete.
"""

import threading
from contextlib import AbstractContextManager
from typing import Any, Protocol
from weakref import WeakSet

from sqlalchemy import Engine

from queuekit.contracts.system import register_at_fork


class Holder(Protocol):
    """Uses SQLite connections only while it holds `lock`, and opens new ones after `close`."""

    lock: AbstractContextManager[Any]

    def close(self) -> None: ...


sqlite_holders: WeakSet[Holder] = WeakSet()
engines: WeakSet[Engine] = WeakSet()

_forking = threading.local()
_inherited: list[object] = []
"""The parent's pools. Collecting one could say goodbye on the parent's sockets."""


def _before() -> None:
    _forking.held = []
    for holder in sorted(sqlite_holders, key=id):  # one order, for threads that fork at once
        holder.lock.__enter__()
        _forking.held.append(holder)
        holder.close()


def _in_parent() -> None:
    while _forking.held:
        _forking.held.pop().lock.__exit__(None, None, None)


def _in_child() -> None:
    while _forking.held:
        _forking.held.pop().lock = threading.RLock()
    for engine in engines:
        _inherited.append(engine.pool)
        engine.dispose(close=False)


register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
