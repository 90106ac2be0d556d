"""Remembers which transactions the calling code has used, and which it has inherited.

They are noted in a context variable. That keeps apart the requests that share a pooled thread,
and passes the notes on to child tasks and to threads that are given a copy of the context. Each
note says who made it, so that a caller can tell its own transactions from inherited ones.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, Token
from sys import modules
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from weakref import ref

from queuekit.contracts import Envelope
from queuekit.contracts.system import register_at_fork

if TYPE_CHECKING:
    from queuekit.transactions.held import Held
    from queuekit.transactions.transaction import Transaction

_Note = tuple["ref[Transaction]", object]
"""A transaction, and the `identity` of the caller that used it."""

UNKNOWN = object()
"""In place of an identity: the transaction may be this caller's, or another thread's or task's."""


class Observer(Protocol):
    def used(self, transaction: "Transaction", token: Token[Any]) -> None:
        """A thread or task has used the transaction for the first time."""

    def dispatched_in(self, transaction: "Transaction") -> None: ...

    def abandoned(self, dropped: Iterable["Held"]) -> None:
        """Dispatches are dropped, because their transaction was closed without a commit."""


_notes: ContextVar[tuple[_Note, ...]] = ContextVar("queuekit_transactions", default=())
last_savepoint: ContextVar[float] = ContextVar("queuekit_last_savepoint", default=0)
"""The sequence number of the latest savepoint that this code began or inherited."""
job: ContextVar[Observer | None] = ContextVar("queuekit_transactions_job", default=None)
"""Keeps track of the transactions of the job that this code runs in."""
forgotten: ContextVar[Sequence["Transaction"]] = ContextVar("queuekit_forgotten", default=())
"""The transactions that were open when `forget` was called."""
closing_after: ContextVar[BaseException | None] = ContextVar("queuekit_closing", default=None)
"""The exception that makes async code close its session or connection. SQLAlchemy does that in
another task or greenlet, where `sys.exception` does not show it."""
_sessions: ContextVar[tuple[tuple["ref[Any]", object], ...]] = ContextVar(
    "queuekit_sessions", default=()
)
"""The latest sessions that this code or its parents have made, each with its maker's identity."""
_MOST_SESSIONS = 8


def identity() -> object:
    """Stands for the calling task, or for the calling thread outside any task."""
    asyncio = modules.get("asyncio")  # importing it would slow down `import queuekit`
    if asyncio and (loop := asyncio._get_running_loop()) and (task := asyncio.current_task(loop)):
        return ref(task)
    return get_ident()


def note(transaction: "Transaction", by: object = None) -> None:
    """Record that the caller uses the transaction."""
    notes = _notes.get()
    if (new := (ref(transaction), by or identity())) not in notes:
        token = _notes.set((*_still_open(notes), new))
        transaction.used_by(new[1])
        if observer := job.get():
            observer.used(transaction, token)


def note_session(session: object) -> None:
    """Record that the caller has made the session."""
    made = _sessions.get()
    if len(made) >= _MOST_SESSIONS:
        made = tuple(each for each in made if each[0]() is not None)[1 - _MOST_SESSIONS :]
    _sessions.set((*made, (ref(session), identity())))


def knows(session: object) -> bool:
    """Whether the session was made by the caller or by one of its parents."""
    for reference, _ in reversed(_sessions.get()):  # noqa: SIM110 (`any` is slower)
        if reference() is session:
            return True
    return False


def sessions_of_task() -> list[Any]:
    """The sessions that the calling task has made. There are none outside a task."""
    if not (made := _sessions.get()) or not isinstance(task := identity(), ref):
        return []
    sessions = (reference() for reference, maker in made if maker == task)
    return [each for each in sessions if each is not None]


def is_running_task(caller: object) -> bool:
    """Whether this identity is that of a task which has not finished."""
    return isinstance(caller, ref) and (task := caller()) is not None and not task.done()


def has_used(transaction: "Transaction") -> bool:
    return (ref(transaction), identity()) in _notes.get()


def snapshot() -> object:
    """Return a value that stays equal while noting a transaction again would do nothing."""
    return _notes.get(), identity()


def _still_open(notes: Sequence[_Note]) -> list[_Note]:
    return [each for each in notes if (transaction := each[0]()) and not transaction.over]


def by_user() -> dict[object, list["Transaction"]]:
    """The open transactions by who used them: the caller's parents come before the caller."""
    users: dict[object, list[Transaction]] = {}
    for reference, user in _notes.get():
        if (transaction := reference()) and not transaction.over:
            users.setdefault(user, []).append(transaction)
    return users


def noted() -> list["Transaction"]:
    """All the open transactions that the caller has used or inherited."""
    found: list[Transaction] = []
    for reference, _ in _notes.get():
        if (transaction := reference()) and not transaction.over and transaction not in found:
            found.append(transaction)
    return found


def held_jobs() -> list[Envelope]:
    """The jobs that wait for the end of a transaction that the caller is in."""
    waiting = (held for each in noted() for held in (*each.held, *each.regardless))
    return [job for held in waiting for job in held.jobs]


def forget() -> None:
    """From now on, the calling code is in none of the transactions that it was in."""
    if _notes.get():
        forgotten.set(noted())
        _notes.set(())
    if _sessions.get():
        _sessions.set(())


def forget_inherited() -> None:
    """From now on, the calling code is only in the transactions that it has used itself."""
    for variable in (_notes, _sessions):
        if notes := variable.get():
            own = identity()
            variable.set(tuple(each for each in notes if each[1] == own))


class Used(NamedTuple):
    """What a thread has used, for the task that waited for the thread."""

    transactions: Sequence["Transaction"]
    last_savepoint: float
    sessions: Sequence[Any]
    """Those that it has made."""

    def adopt(self) -> None:
        """Count it all as the caller's own."""
        for session in self.sessions:
            note_session(session)
        for transaction in self.transactions:
            note(transaction)
        if self.last_savepoint > last_savepoint.get():
            last_savepoint.set(self.last_savepoint)


def reporting(function: Callable[..., Any], reports: list[Used]) -> Callable[..., Any]:
    """The function, changed so that it adds what it has used to the list."""

    def run(*args: Any) -> Any:
        before, made_before = _notes.get(), _sessions.get()
        try:
            return function(*args)
        finally:
            used = (each[0]() for each in _still_open(_notes.get()) if each not in before)
            # One that has only read may be the thread's own session, which other requests share.
            begun = [each for each in used if each and each.joins()]
            made = (each[0]() for each in _sessions.get() if each not in made_before)
            sessions = [each for each in made if each is not None]
            reports.append(Used(begun, last_savepoint.get(), sessions))

    return run


register_at_fork(after_in_child=lambda: _notes.set(()))
