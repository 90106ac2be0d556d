"""Remembers which transactions the calling thread or task has used.

A context variable keeps apart the requests that share a pooled thread. A new task or thread may
inherit it, so each note also says whose it is.
"""

from asyncio import current_task
from asyncio.events import _get_running_loop
from contextvars import ContextVar
from threading import get_ident
from typing import Any
from weakref import ref

from queuekit.producer import sender
from queuekit.transactions.transaction import Transaction

_Note = tuple[ref[Transaction], int, Any]
"""A transaction, with the thread that used it and the task, if there was one."""

_notes: ContextVar[tuple[_Note, ...]] = ContextVar("queuekit_transactions", default=())


def _task() -> Any:
    task = current_task(loop) if (loop := _get_running_loop()) else None
    return task and ref(task)


def note(transaction: Transaction) -> None:
    notes, own = _notes.get(), (ref(transaction), get_ident(), _task())
    if own not in notes:
        _notes.set((*filter(_is_open, notes), own))


def _is_open(note: _Note) -> bool:
    transaction = note[0]()
    return transaction is not None and not transaction.over


def noted() -> list[Transaction]:
    """A task shares what its thread opened outside any task, as around `asyncio.run`."""
    if not (notes := _notes.get()):
        return []
    thread, task = get_ident(), _task()
    own = (seen() for seen, where, by in notes if where == thread and (by is None or by is task))
    return [each for each in dict.fromkeys(own) if each and not each.over]


def forget() -> None:
    _notes.set(())


sender.on_fork.append(forget)
