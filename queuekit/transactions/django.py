"""Follows Django's transactions.

`on_commit` runs too late to write anything, misses savepoints that are made by hand, and is
refused when autocommit is off. So the connection's own methods are wrapped.
"""

from collections.abc import Callable, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from asgiref.sync import AsyncToSync
from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.transaction import Atomic, get_connection
from django.utils.connection import ConnectionProxy

from queuekit.contracts.sharing import Address
from queuekit.errors import InvalidJob, suggestion
from queuekit.settings.connections import Connection
from queuekit.transactions import awaiting, drivers, joining
from queuekit.transactions.delivery import Delivery, Held
from queuekit.transactions.hooking import wraps
from queuekit.transactions.placement import Lender
from queuekit.transactions.transaction import ABANDONED, ABORTED, Transaction, tick

T = TypeVar("T")

# Ranks for what has no tick of its own: above an implicit transaction, and below any tick.
_AUTOCOMMIT_TURNED_OFF, _UNSEEN_BLOCK, _UNSEEN_BLOCK_ON_DEFAULT = 0.25, 0.5, 0.75
_OLDEST_TICK = 1

_known: dict[tuple[Any, ...], WeakKeyDictionary[Connection, bool]] = {}


class OfDjango(Transaction):
    driver = ""
    paramstyle = "format"
    atomic = False
    """Whether the end of an `atomic` block commits it, and then runs the `on_commit` hooks."""

    def __init__(self, database: Any) -> None:
        self.database = database
        self.family: str = database.vendor
        self.blocks: list[int] = []
        """The tick of each `atomic` block, by depth."""
        self.savepoints: dict[str, int] = {}

    def joins(self) -> bool:
        by_hand = not self.database.autocommit and (self.wrote or self.held or self.rank())
        return bool(self.database.in_atomic_block or by_hand)

    def rank(self) -> float:
        blocks = self.database.atomic_blocks
        if not blocks:
            by_hand = self.database.settings_dict["AUTOCOMMIT"] and not self.database.autocommit
            return _AUTOCOMMIT_TURNED_OFF if by_hand else 0
        if len(self.blocks) < len(blocks) or blocks[-1]._from_testcase:
            on_default = self.database.alias == DEFAULT_DB_ALIAS
            return _UNSEEN_BLOCK_ON_DEFAULT if on_default else _UNSEEN_BLOCK
        return self.blocks[len(blocks) - 1]

    def addresses(self) -> list[Address]:
        settings = self.database.settings_dict
        port = int(settings["PORT"]) if str(settings["PORT"]).isdigit() else None
        return [Address(self.family, str(settings["NAME"] or ""), settings["HOST"] or "", port)]

    def lenders(self) -> list[Lender]:
        return [self]

    def locks_file(self) -> bool:
        return self.family == "sqlite" and drivers.sqlite_is_open(self.database.connection)

    @property
    def known(self) -> MutableMapping[Connection, bool]:
        return _known.setdefault((self.database.alias, *self.addresses()), WeakKeyDictionary())

    def cursor(self) -> Any:
        self.database.ensure_connection()
        return self.database.connection.cursor()

    def wait(self, work: Callable[[], T]) -> T:
        return work()

    def hold(self, held: Held) -> None:
        super().hold(held)
        self.atomic = self.database.in_atomic_block and self.database.commit_on_exit
        if self.atomic:
            self.database.on_commit(lambda: self._deliver_if_captured(held), robust=True)

    def _deliver_if_captured(self, held: Held) -> None:
        """A test's transaction never commits, and `captureOnCommitCallbacks` calls this."""
        if isinstance(self.held, list) and held in self.held:
            self.held.remove(held)
            delivery = Delivery([held])
            own = held.connection.primary
            if self.locks_file() and delivery.place(self)[held.connection] is own:
                delivery.write(self)
            delivery.send()
            delivery.run_inline()

    def commit(self) -> Delivery | None:
        database = self.database
        if self.held and self.family == "postgresql" and drivers.is_aborted(database.connection):
            self.drop(ABORTED)
        if not self.held:
            _commit(database)
            return None
        delivery = Delivery(self.take())
        try:
            with database.wrap_database_errors:
                delivery.write(self)
            try:
                _commit(database)
            except BaseException:
                delivery.fail()
                raise
        except BaseException:
            try:
                database.rollback()
            except Error:
                with suppress(Error):
                    database.close()
            raise
        return delivery


def _existing(database: Any) -> OfDjango | None:
    state: OfDjango | None = database.__dict__.get("_queuekit")
    return None if state is None or state.over else state


def of(database: Any) -> OfDjango:
    state = database._queuekit = _existing(database) or OfDjango(database)
    return state


@wraps(Atomic, "__enter__")
def _enter(self: Any) -> None:
    _enter(self)
    database = get_connection(self.using)
    blocks, outer = of(database).blocks, len(database.atomic_blocks) - 1
    # Blocks that were open before this module was loaded count as the oldest.
    blocks += [_OLDEST_TICK] * (outer - len(blocks))
    blocks[outer:] = [tick()]


@wraps(CursorWrapper, "_execute_with_wrappers")
def _execute(self: Any, sql: Any, /, *args: Any, **kwargs: Any) -> Any:
    if self.db.autocommit and not self.db.in_atomic_block:
        return _execute(self, sql, *args, **kwargs)
    state = of(self.db)
    try:
        result = _execute(self, sql, *args, **kwargs)
    except Exception as error:
        if drivers.undid_writes(error, state.family, self.db.connection):
            state.drop(ABORTED)
        raise
    state.wrote = state.wrote or drivers.writes(sql, state.family)
    return result


@wraps(BaseDatabaseWrapper, "savepoint")
def _savepoint(self: Any) -> Any:
    if name := _savepoint(self):
        of(self).savepoints[name] = tick()
    return name


@wraps(BaseDatabaseWrapper, "savepoint_commit")
def _release(self: Any, sid: Any) -> None:
    _release(self, sid)
    if state := _existing(self):
        state.savepoints.pop(sid, None)


@wraps(BaseDatabaseWrapper, "savepoint_rollback")
def _roll_back_to(self: Any, sid: Any) -> None:
    _roll_back_to(self, sid)
    if sid and (state := _existing(self)):
        state.drop(since=state.savepoints.get(sid, 0))


@wraps(BaseDatabaseWrapper, "commit")
def _commit(self: Any) -> None:
    if self.in_atomic_block or not (state := _existing(self)):
        _commit(self)
        return
    self.validate_thread_sharing()
    delivery = state.commit()
    state.end()
    if delivery:
        delivery.send()
        if state.atomic:  # once autocommit is back, and before any hook that might raise
            self.run_on_commit.insert(0, (set(), delivery.run_inline, True))
        else:
            delivery.run_inline()


@wraps(BaseDatabaseWrapper, "rollback")
def _roll_back(self: Any) -> None:
    try:
        _roll_back(self)
    finally:
        if not self.in_atomic_block and (state := _existing(self)):
            state.end()


@wraps(BaseDatabaseWrapper, "close")
def _close(self: Any) -> None:
    _close(self)
    if state := _existing(self):
        state.end(ABANDONED)


@wraps(BaseDatabaseWrapper, "connect")
def _connect(self: Any) -> None:
    if state := _existing(self):
        state.end(ABANDONED)
    _connect(self)


@wraps(BaseDatabaseWrapper, "set_autocommit")
def _set_autocommit(self: Any, autocommit: bool, *args: Any, **kwargs: Any) -> None:
    # On SQLite and MySQL, turning it on commits what is open. PostgreSQL's drivers refuse.
    state = _existing(self) if autocommit and not self.in_atomic_block else None
    if state and state.held and state.family != "postgresql":
        self.commit()
    _set_autocommit(self, autocommit, *args, **kwargs)
    if state and not state.over:
        state.end(ABANDONED)


@wraps(AsyncToSync, "__call__")
def _wait_for(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    with awaiting.offering({each.alias: partial(_open_on, each) for each in _databases()}):
        return _wait_for(self, *args, **kwargs)


def _databases() -> Sequence[Any]:
    if "settings" not in vars(connections):  # nothing has asked for a connection yet
        return ()
    return connections.all(initialized_only=True)  # type: ignore[no-any-return]


def _open_on(database: Any) -> OfDjango | None:
    is_open = database.in_atomic_block or (database.connection and not database.autocommit)
    return of(database) if is_open else None


def _find() -> list[Transaction]:
    return [*filter(None, map(_open_on, _databases())), *awaiting.offered().values()]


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
    if awaited := awaiting.offered().get(given.alias):
        return [awaited]
    if given.connection is None and given.settings_dict["AUTOCOMMIT"]:
        return []
    return [of(given)] if given.in_atomic_block or not given.get_autocommit() else []


joining.finders.append(_find)
joining.resolvers.append(_resolve)
