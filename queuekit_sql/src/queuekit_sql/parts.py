"""The backend's statements, built on first use, because a producer needs hardly any of them."""

from functools import cached_property

from queuekit_sql.clearing import Clearing
from queuekit_sql.database import Database
from queuekit_sql.history import History
from queuekit_sql.inspecting import Inspecting
from queuekit_sql.leases import Leases
from queuekit_sql.leasing import Leasing
from queuekit_sql.listing import Listing
from queuekit_sql.long_transactions import LongTransactions
from queuekit_sql.pushing import Pushing
from queuekit_sql.results import Results
from queuekit_sql.settling import Settling
from queuekit_sql.surveying import Surveying
from queuekit_sql.transaction import Statements


class Parts:
    def __init__(self, database: Database, pushing: Pushing, *, may_skip_locked: bool) -> None:
        self._database = database
        self._dialect = database.dialect
        self._pushing = pushing
        self._may_skip_locked = may_skip_locked

    @cached_property
    def skips_locked(self) -> bool:
        return self._may_skip_locked and self._database.run(self._dialect.version)[1]

    @cached_property
    def _long_transactions(self) -> LongTransactions | None:
        return LongTransactions(self._dialect) if self._dialect.name == "postgresql" else None

    @cached_property
    def leasing(self) -> Leasing:
        events, long = self._pushing.group_events, self._long_transactions
        return Leasing(self._dialect, events, long, skip_locked=self.skips_locked)

    @cached_property
    def statements(self) -> Statements:
        return Statements(self._dialect, self._pushing)

    @cached_property
    def leases(self) -> Leases:
        return Leases(self._dialect, self.statements.signals)

    @cached_property
    def settling(self) -> Settling:
        return Settling(self.statements, self.leases, self.results, self.history)

    @cached_property
    def surveying(self) -> Surveying:
        return Surveying(
            self._dialect,
            self._long_transactions,
            lambda session, queue: self.leasing.time_to_wait(session, queue),
        )

    @cached_property
    def inspecting(self) -> Inspecting:
        return Inspecting(self._dialect)

    @cached_property
    def listing(self) -> Listing:
        return Listing(self._dialect, self.inspecting)

    @cached_property
    def clearing(self) -> Clearing:
        return Clearing(self.statements, self.inspecting)

    @cached_property
    def results(self) -> Results:
        return Results(self._dialect)

    @cached_property
    def history(self) -> History:
        return History(self._dialect)
