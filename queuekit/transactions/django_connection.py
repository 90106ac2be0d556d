"""The transaction of a Django connection."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS, Error

from queuekit.contracts.sharing import Address
from queuekit.transactions import callers, drivers, joining
from queuekit.transactions.databases import JoinedConnection, Known
from queuekit.transactions.held import Delivery, Held, after_failed_commit, delivery_of
from queuekit.transactions.transaction import ABORTED, Transaction, next_sequence

T = TypeVar("T")

# These rank what has no sequence number: above an implicit transaction, and below all that has one.
_AUTOCOMMIT_TURNED_OFF, _UNSEEN_BLOCK, _UNSEEN_BLOCK_ON_DEFAULT = 0.25, 0.5, 0.75

_known: dict[tuple[Any, ...], Known] = {}


class OfDjango(Transaction):
    driver = ""
    paramstyle = "format"

    def __init__(self, database: Any) -> None:
        self.began = next_sequence()
        self.database = database
        self.family: str = database.vendor
        self.atomic = database.in_atomic_block and database.commit_on_exit
        """Whether the end of an `atomic` block commits it, and then runs the `on_commit` hooks."""
        self.blocks: list[int] = []
        """The sequence number of each `atomic` block, by depth."""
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

    def usable_connections(self) -> list[JoinedConnection]:
        return [self]

    def locks_file(self) -> bool:
        return self.family == "sqlite" and drivers.sqlite_is_open(self.database.connection)

    def is_cache(self) -> bool:
        """Inside `atomic`, a database in memory is more likely one of the test runner's."""
        database = self.database
        if database.alias == DEFAULT_DB_ALIAS or database.in_atomic_block:
            return False
        return self.family == "sqlite" and bool(database.is_in_memory_db())

    def needs_rollback(self) -> bool:
        return self.database.__dict__.get("_queuekit") is self and is_open(self.database)

    async def roll_back(self, can_await: bool) -> None:
        if can_await:  # Django refuses to do it on an event loop
            await sync_to_async(self._reset)()
        else:
            self._reset()

    def _reset(self) -> None:
        """Leave every `atomic` block, roll back, and set autocommit as the settings have it."""
        database = self.database
        database.inc_thread_sharing()  # a thread of the job's may have left it
        try:
            database.in_atomic_block, database.atomic_blocks, database.savepoint_ids = False, [], []
            database.rollback()
            if database.autocommit != database.settings_dict["AUTOCOMMIT"]:
                database.set_autocommit(not database.autocommit)
        except Error:
            with suppress(Error):
                database.close()
            database.connection = None  # the next query connects again
        finally:
            database.dec_thread_sharing()

    @property
    def known(self) -> Known:
        return _known.setdefault((self.database.alias, *self.addresses()), Known())

    def cursor(self) -> Any:
        self.database.ensure_connection()
        return self.database.connection.cursor()

    def wait(self, work: Callable[[], T]) -> T:
        return work()

    def hold(self, held: Held) -> None:
        super().hold(held)
        # `on_commit` is not called, because it may connect, and this may be another thread.
        database = self.database
        if database.in_atomic_block and database.commit_on_exit:
            hook = set(database.savepoint_ids), lambda: self._deliver_if_captured(held), True
            database.run_on_commit.append(hook)

    def _deliver_if_captured(self, held: Held) -> None:
        """A test's transaction never commits, and `captureOnCommitCallbacks` calls this."""
        if isinstance(self.held, list) and held in self.held:
            self.held.remove(held)
            delivery = delivery_of([held])
            if joining.locking(held.connection, [self]):
                delivery.write(self)
            delivery.send()
            delivery.run_inline()

    def commit(self, proceed: Callable[[Any], None]) -> Delivery | None:
        database = self.database
        self.begin_ending()
        if self.held and self.family == "postgresql" and drivers.is_aborted(database.connection):
            self.drop(ABORTED)
        if not self.held:
            proceed(database)
            return None
        delivery = delivery_of(self.take())
        try:
            with database.wrap_database_errors:
                delivery.write(self)
            try:
                proceed(database)
            except BaseException as error:
                after_failed_commit(delivery, error, self.family)
                raise
        except BaseException:
            try:
                database.rollback()
            except Error:
                with suppress(Error):
                    database.close()
            raise
        return delivery


def existing(database: Any) -> OfDjango | None:
    state: OfDjango | None = database.__dict__.get("_queuekit")
    return None if state is None or state.over else state


def of(database: Any) -> OfDjango:
    state: OfDjango | None = database.__dict__.get("_queuekit")
    if state is None or state.over:
        state = database._queuekit = OfDjango(database)
        callers.note(state)
    return state


def is_open(database: Any) -> bool:
    return bool(database.in_atomic_block or (database.connection and not database.autocommit))
