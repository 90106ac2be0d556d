"""What differs between the databases."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar

from sqlalchemy import URL, ColumnElement, Engine, Select, Table, func, literal_column, null, select
from sqlalchemy import engine as sa_engine
from sqlalchemy.schema import CreateIndex, CreateTable

from queuekit.contracts import Finding
from queuekit_sql.statement import Statement, inline
from queuekit_sql.tables import DELAYED, READY, RUNNING, Tables

if TYPE_CHECKING:
    from queuekit_sql.database import Session


class Fault(Enum):
    CONFLICT = auto()
    """A deadlock or a lock timeout: the work can be done again."""
    LOST = auto()
    READ_ONLY = auto()
    NO_TABLE = auto()
    EXISTS = auto()
    DENIED = auto()
    FULL = auto()
    FOREIGN = auto()
    """The file is not a database."""
    OTHER = auto()


class Dialect(ABC):
    name: ClassVar[str]
    compiler: ClassVar[sa_engine.Dialect]
    now: ClassVar[ColumnElement[int]]
    begin: ClassVar[str] = "BEGIN"
    own_schema: ClassVar[bool] = False
    returns_rows: ClassVar[bool] = False
    """Whether an UPDATE or a DELETE can say which rows it changed."""
    longest_idle: ClassVar[float] = float("inf")
    """Seconds after which the server may be about to close a connection."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.tables = Tables(prefix, own_schema=self.own_schema)

    def compile(self, clause: Any) -> Statement:
        return Statement(clause, self.compiler)

    @abstractmethod
    def engine(self, url: URL, timeout: float) -> Engine:
        """An engine in autocommit mode, with a deadline on every read."""

    @abstractmethod
    def fault(self, error: Exception) -> Fault: ...

    def socket(self, connection: Any) -> int | None:
        """The descriptor that turns readable if the server closes an idle connection."""
        return None

    @abstractmethod
    def version(self, session: "Session") -> tuple[str, bool]:
        """The server's name and version, and whether it honours SKIP LOCKED."""

    def diagnose(self, session: "Session") -> list[Finding]:
        return []

    @abstractmethod
    def among(self, column: Any, parameter: str) -> ColumnElement[bool]:
        """`column IN (...)`, for a parameter that `words` has made."""

    @abstractmethod
    def words(self, words: Iterable[str]) -> object: ...

    @abstractmethod
    def insert(self, table: Table, overwrite: Sequence[str] = ()) -> Any:
        """An INSERT that, for a row whose key exists, writes only the columns in `overwrite`."""

    def on_line(self, query: Select[Any]) -> Select[Any]:
        """Make a query on the jobs use their one secondary index."""
        return query

    def by_id(self, statement: Any) -> Any:
        """Make a statement on the jobs use their primary key."""
        return statement

    def in_turn(self, condition: ColumnElement[bool]) -> ColumnElement[bool]:
        """Make the writes that have the same `holder` parameter wait for each other."""
        return condition

    def first_at(self, queue: Any, state: int) -> ColumnElement[int]:
        """The `at` of a queue's first job in a state, or NULL."""
        job = self.tables.jobs.c
        query = (
            select(job.at)
            .where(job.lane == inline(0), job.queue == queue, job.state == inline(state))
            .order_by(job.nice, job.at)
            .limit(inline(1))
        )
        return self.on_line(query).scalar_subquery()

    def heads(self) -> list[Select[Any]]:
        """Queries for rows of (queue, the `at` of a first job or NULL), which skip through the
        index rather than read it."""
        job = self.tables.jobs.c
        plain = job.lane == inline(0)

        def after(name: Any) -> Any:
            query = select(job.queue).where(plain, job.queue > name).order_by(job.queue)
            return query.limit(inline(1)).scalar_subquery()

        queues = select(after(literal_column("''")).label("name")).cte("queues", recursive=True)
        queues = queues.union_all(select(after(queues.c.name)).where(queues.c.name != null()))
        ready, delayed, running = (
            self.first_at(queues.c.name, s) for s in (READY, DELAYED, RUNNING)
        )
        return [
            select(queues.c.name, func.coalesce(ready, delayed).label("at")),
            select(queues.c.name, running.label("at")),
        ]

    def schema(self) -> list[str]:
        """The statements that create the tables."""
        statements: list[Any] = []
        for table in self.tables.metadata.sorted_tables:
            statements.append(CreateTable(table, if_not_exists=True))
            statements += [
                CreateIndex(i, if_not_exists=self.name != "mysql") for i in table.indexes
            ]
        return [str(statement.compile(dialect=self.compiler)).strip() for statement in statements]

    @abstractmethod
    def create_schema(self, session: "Session") -> None:
        """Run `schema`, while others may be doing the same."""


POOL: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "pool_size": 8,
    "max_overflow": 8,  # calls that hang on a silent link must leave room for a renewal
    "pool_use_lifo": True,
    "pool_reset_on_return": None,
    "execution_options": {"queuekit": True},
}
