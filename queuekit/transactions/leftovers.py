"""Rolls back the transactions that a job leaves open, so that they do not reach the next job.

A session that outlives a job, such as Flask-SQLAlchemy's or a `scoped_session`, would otherwise
hold the next job's dispatches for a commit that nobody is going to make.
"""

import gc
import logging
import threading
from asyncio import Task
from collections.abc import Iterable
from contextlib import nullcontext
from contextvars import Context, Token
from typing import Any, cast
from weakref import WeakValueDictionary, ref

from queuekit import execution
from queuekit.errors import Fail
from queuekit.jobs.running import Run, running
from queuekit.transactions import callers, joining
from queuekit.transactions.held import Held, describe
from queuekit.transactions.transaction import Transaction, next_sequence

log = logging.getLogger("queuekit")

_lingering: WeakValueDictionary[int, Transaction] = WeakValueDictionary()
"""A runner's transactions that no running job will clean up. Each job looks at them first."""
_cleaning = threading.Lock()
_first_job = True


class _Child:
    """A task, or a call on another thread, that a job has started. It may outlive the job."""

    def __init__(self, token: Token[Any]) -> None:
        caller = callers.identity()
        self._task: ref[Task[Any]] | None = caller if isinstance(caller, ref) else None
        # A pool's thread lives on after the call, so it is the call's context that is watched.
        # Python has no function that returns the current context, but a token refers to it.
        self._contexts = [ref(each) for each in gc.get_referents(token) if type(each) is Context]

    def is_running(self) -> bool:
        if self._task:
            return callers.is_running_task(self._task)
        try:
            for reference in self._contexts:
                if (context := reference()) is not None:
                    context.run(int)
        except RuntimeError:  # the other thread is still inside it
            return True
        return not self._contexts


class Guard:
    """Entered around a job's middleware and handler."""

    _caller: object = None
    _used: WeakValueDictionary[int, Transaction] | None = None
    _holding: frozenset[Transaction] = frozenset()
    """Kept alive, or a session that the job has merely forgotten would take its jobs with it."""
    _abandoned: tuple[Held, ...] = ()
    """Its dispatches whose transaction was closed with neither a commit nor a rollback."""
    _callers_own: frozenset[Transaction] = frozenset()
    """On the `sync` connection or a FakeQueue, those that the caller is yet to commit."""
    _is_entered = False
    _late: _Child | None = None
    """The job's own code, if that imported the framework, and so began without a guard."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._began = next_sequence()
        self._outer = callers.job.get()

    @classmethod
    def of(cls, run: Run) -> "Guard":
        current = callers.job.get()
        is_late = isinstance(current, Guard) and current._late and current._run is run
        return cast(Guard, current) if is_late else cls(run)

    @property
    def is_running(self) -> bool:
        return self._late.is_running() if self._late else self._is_entered

    def begin_late(self) -> None:
        """Start guarding a job whose handler is already running.

        If the executor never enters this guard afterwards, the next job cleans up instead.
        """
        self._caller, self._late = callers.identity(), _Child(callers.job.set(self))

    async def __aenter__(self) -> None:
        if self._late:
            self._late = None
        elif not self._run.owns_process:
            open_now = (*callers.forgotten.get(), *joining.open_here())
            self._callers_own = frozenset(each for each in open_now if each.joins())
            self._began = next_sequence()  # some of those may only now have been seen
        else:
            if _first_job or _lingering or _cleaning.locked():
                await self._roll_back_earlier()
            callers.forget()
        self._caller, self._is_entered = callers.identity(), True
        self._token = callers.job.set(self)

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        callers.job.reset(self._token)
        self._is_entered = False
        if self._used is None and not self._holding:
            return
        transactions = list(dict.fromkeys([*_values(self._used), *self._holding]))
        self._holding = frozenset()
        stranded = [held for each in transactions for held in self._stranded_in(each)]
        stranded += self._abandoned
        for transaction in transactions:
            await self._clean_up(transaction)
        if stranded and error is None:
            raise Fail(
                f"It returned without committing the transaction that held {describe(stranded)}. "
                "Commit before it returns, or dispatch with .options(after_commit=False)."
            )

    def used(self, transaction: Transaction, token: Token[Any]) -> None:
        is_own = self.is_running and callers.identity() == self._caller
        users = filter(_is_running, transaction.users)
        transaction.users = [*users, (self, None if is_own else _Child(token))]
        if self.is_running:
            if self._used is None:
                self._used = WeakValueDictionary()
            self._used[id(transaction)] = transaction
        if self._run.owns_process and not self._is_entered:
            _lingering[id(transaction)] = transaction
        if self._outer:  # this job runs inside another, on the `sync` connection
            self._outer.used(transaction, token)

    def dispatched_in(self, transaction: Transaction) -> None:
        if self.is_running and transaction not in self._holding:
            self._holding = frozenset([transaction, *(t for t in self._holding if not t.over)])

    def abandoned(self, dropped: Iterable[Held]) -> None:
        if self.is_running:
            self._abandoned += tuple(dropped)

    def _stranded_in(self, transaction: Transaction) -> list[Held]:
        """This job's dispatches that wait for a commit which none of its code is left to make."""
        children = (child for job, child in transaction.users if job is self and child)
        if transaction in self._callers_own or any(child.is_running() for child in children):
            return []
        return [held for held in transaction.held if held.job is self]

    async def _clean_up(self, transaction: Transaction) -> None:
        is_older = transaction.began < self._began
        if not transaction.needs_rollback():
            return
        if not self._run.owns_process:
            # Even after a mere read, a rollback would expire the objects in a caller's session.
            if is_older or transaction.is_harmless() or _is_in_use(transaction, but=self._outer):
                return
        elif _is_in_use(transaction):
            _lingering[id(transaction)] = transaction
            return
        elif is_older and transaction.is_cache():  # a rollback would empty it
            return
        # If it drops jobs, then this job fails, and that failure is the error.
        job = self._run.job
        await self._roll_back(transaction, f"{job.name} {job.id}", logging.WARNING)

    async def _roll_back_earlier(self) -> None:
        """Clean up after the application's imports, and after code that outlived its job."""
        global _first_job
        # Other threads' jobs wait, as they may share the session. An event loop cannot wait.
        with nullcontext() if self._run.is_async else _cleaning:
            if _first_job:
                for each in callers.noted():
                    if not (each.is_harmless() or each.is_cache()):
                        _lingering[id(each)] = each
                _first_job = False
            for each in _values(_lingering):
                if not each.needs_rollback():
                    _lingering.pop(id(each), None)
                elif not _is_in_use(each) and _lingering.pop(id(each), None) is each:
                    who = "An earlier job" if each.users else "The application's start-up code"
                    await self._roll_back(each, who, logging.ERROR)

    async def _roll_back(self, transaction: Transaction, who: str, level: int) -> None:
        """Roll back a transaction that `who` has left open. Dropped jobs are logged at `level`."""
        harmless, left_open = transaction.is_harmless(), f"{who} left a transaction open."
        if held := transaction.take():
            log.log(level, "%s It is rolled back, which drops %s.", left_open, describe(held))
        elif not harmless:
            log.warning("%s What it had not committed is rolled back.", left_open)
        try:
            await transaction.roll_back(can_await=self._run.is_async)
        except Exception as error:  # the job's own outcome stands
            if not harmless:
                log.error("%s It cannot be rolled back: %s", left_open, error)


def _is_running(user: tuple[Guard, _Child | None]) -> bool:
    job, child = user
    return job.is_running or (child is not None and child.is_running())


def _is_in_use(transaction: Transaction, but: object = None) -> bool:
    return any(_is_running(user) for user in transaction.users if user[0] is not but)


def _values(transactions: WeakValueDictionary[int, Transaction] | None) -> list[Transaction]:
    """A copy that is safe to take while another thread adds to them."""
    references = transactions.valuerefs() if transactions else ()
    return list(filter(None, (reference() for reference in references)))


def guard_jobs() -> None:
    """Called when a framework is first followed, so that other applications' jobs pay nothing."""
    if Guard.of not in execution.guards:
        execution.guards.append(Guard.of)
        if run := running.get(None):  # a handler has imported the framework
            Guard(run).begin_late()
