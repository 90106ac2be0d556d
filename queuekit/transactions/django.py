"""Follows Django's transactions.

`on_commit` runs too late to write anything, misses savepoints that are made by hand, and is
refused when autocommit is off. So the connection's own methods are wrapped.
"""

from collections.abc import Sequence
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.transaction import Atomic, get_connection
from django.utils.connection import ConnectionProxy

from queuekit.errors import InvalidJob, suggestion
from queuekit.transactions import callers, drivers, joining, leftovers
from queuekit.transactions.django_connection import OfDjango, existing, is_open, of
from queuekit.transactions.patching import Patches
from queuekit.transactions.transaction import (
    ABANDONED,
    ABORTED,
    Transaction,
    begin_savepoint,
    next_sequence,
)

# These are all the undocumented names that are used, besides the methods that are wrapped below.
patches = Patches()
patches.requires(
    BaseDatabaseWrapper,
    "autocommit in_atomic_block atomic_blocks savepoint_ids commit_on_exit run_on_commit "
    "wrap_database_errors validate_thread_sharing inc_thread_sharing dec_thread_sharing",
)
patches.requires(Atomic, "_from_testcase")
patches.requires(ConnectionProxy, "_alias")
wraps = patches.wraps

_OLDEST = 1


@wraps(Atomic, "__enter__")
def _enter(self: Any) -> None:
    _enter(self)
    database = get_connection(self.using)
    state = of(database)
    if len(database.atomic_blocks) > 1 or not database.commit_on_exit:
        callers.note(state)  # an outermost block has just begun the transaction, and noted it
    state.atomic = database.commit_on_exit
    blocks, outer = state.blocks, len(database.atomic_blocks) - 1
    # Blocks that were open before this module was loaded count as the oldest.
    blocks += [_OLDEST] * (outer - len(blocks))
    blocks[outer:] = [next_sequence()]


@wraps(CursorWrapper, "_execute_with_wrappers")
def _execute(self: Any, sql: Any, /, *args: Any, **kwargs: Any) -> Any:
    if self.db.autocommit and not self.db.in_atomic_block:
        return _execute(self, sql, *args, **kwargs)
    state = of(self.db)
    if callers.job.get():  # jobs share their thread's connection, so this may be a new user
        callers.note(state)
    try:
        result = _execute(self, sql, *args, **kwargs)
    except Exception as error:
        if drivers.undid_writes(error, state.family, self.db.connection):
            state.drop(ABORTED)
        raise
    if not state.wrote and drivers.writes(sql, state.family):
        state.wrote = True
        if not self.db.in_atomic_block:
            callers.note(state)
    return result


@wraps(BaseDatabaseWrapper, "savepoint")
def _savepoint(self: Any) -> Any:
    if name := _savepoint(self):
        of(self).savepoints[name] = begin_savepoint()
    return name


@wraps(BaseDatabaseWrapper, "savepoint_commit")
def _release(self: Any, sid: Any) -> None:
    _release(self, sid)
    if state := existing(self):
        state.savepoints.pop(sid, None)


@wraps(BaseDatabaseWrapper, "savepoint_rollback")
def _roll_back_to(self: Any, sid: Any) -> None:
    _roll_back_to(self, sid)
    if sid and (state := existing(self)):
        state.drop(since=state.savepoints.get(sid, 0))


@wraps(BaseDatabaseWrapper, "commit")
def _commit(self: Any) -> None:
    if self.in_atomic_block or not (state := existing(self)):
        _commit(self)
        return
    self.validate_thread_sharing()
    delivery = state.commit(_commit)
    state.end()
    if delivery:
        delivery.send()
        if state.atomic:  # once autocommit is back, and before any hook that might raise
            self.run_on_commit.insert(0, (set(), delivery.run_inline, True))
        else:
            delivery.run_inline()


@wraps(BaseDatabaseWrapper, "rollback")
def _roll_back(self: Any) -> None:
    if self.in_atomic_block or not (state := existing(self)):
        _roll_back(self)
        return
    state.begin_ending()
    try:
        _roll_back(self)
    finally:
        state.end()


@wraps(BaseDatabaseWrapper, "close")
def _close(self: Any) -> None:
    _close(self)
    if state := existing(self):
        state.end(ABANDONED)


@wraps(BaseDatabaseWrapper, "connect")
def _connect(self: Any) -> None:
    if state := existing(self):
        state.end(ABANDONED)
    _connect(self)


@wraps(BaseDatabaseWrapper, "set_autocommit")
def _set_autocommit(self: Any, autocommit: bool, *args: Any, **kwargs: Any) -> None:
    # On SQLite and MySQL, turning it on commits what is open. PostgreSQL's drivers refuse.
    state = existing(self) if autocommit and not self.in_atomic_block else None
    if state and state.held and state.family != "postgresql":
        self.commit()
    _set_autocommit(self, autocommit, *args, **kwargs)
    if state and not state.over:
        state.end(ABANDONED)
    if not autocommit:
        of(self)


def _databases() -> Sequence[Any]:
    if "settings" not in vars(connections):  # nothing has asked for a connection yet
        return ()
    return connections.all(initialized_only=True)  # type: ignore[no-any-return]


def _find() -> list[Transaction]:
    return [of(database) for database in _databases() if is_open(database)]


def _resolve(given: Any) -> Sequence[Transaction] | None:
    if isinstance(given, Atomic):
        given = given.using or DEFAULT_DB_ALIAS
    elif isinstance(given, ConnectionProxy):
        given = given._alias
    if isinstance(given, str):
        if given not in connections:
            raise InvalidJob(
                f"transaction={given!r} is not in Django's DATABASES."
                + suggestion(given, connections)
            )
        given = connections[given]
    if not isinstance(given, BaseDatabaseWrapper):
        return None
    if not is_open(given):  # a task or a thread has a connection of its own under each alias
        for each in reversed(callers.noted()):
            if isinstance(each, OfDjango) and each.database.alias == given.alias:
                return [each]
    if given.connection is None and given.settings_dict["AUTOCOMMIT"]:
        return []
    return [of(given)] if given.in_atomic_block or not given.get_autocommit() else []


patches.then(lambda: joining.finders.append(_find))
patches.then(lambda: joining.resolvers.append(_resolve))
patches.then(leftovers.guard_jobs)
patches.then(_find)  # notes what is open already, for the tasks and threads that inherit it
