"""What differs between the databases."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, ClassVar

from sqlalchemy import (
    URL,
    ColumnElement,
    Engine,
    Select,
    Table,
    bindparam,
    case,
    func,
    literal_column,
    null,
    select,
    tuple_,
)
from sqlalchemy import engine as sa_engine

from queuekit.contracts import Finding
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Rows, Statement, inline, position
from queuekit_sql.states import DELAYED, READY, RUNNING, WAITING_TO_RUN
from queuekit_sql.tables import Tables

Firsts = Callable[[Session, str, Iterable[int], int], Rows]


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
    REFUSED = auto()
    """The database will never take this data: it is too large, or not in its character set."""
    BINARY_LOG = auto()
    """MySQL logs statements, and cannot log those that run under READ COMMITTED."""
    OTHER = auto()


class Dialect(ABC):
    name: ClassVar[str]
    compiler: ClassVar[sa_engine.Dialect]
    now: ClassVar[ColumnElement[int]]
    begin: str = "BEGIN"
    returns_rows: ClassVar[bool] = False
    """Whether an UPDATE or a DELETE can say which rows it changed."""
    has_packet_limit: ClassVar[bool] = False
    """Whether `require_room` checks anything, so that a push can otherwise skip measuring."""
    longest_idle: ClassVar[float] = float("inf")
    """Seconds after which the server may be about to close a connection."""

    def __init__(self, prefix: str, lock_wait: float) -> None:
        self.prefix = prefix
        self.lock_wait = lock_wait
        """Seconds after which a transaction that waits for a row is rolled back and tried again."""
        self.tables = Tables(prefix, self.name)
        self.limit = self.limit_of("limit")
        self._clock = self.compile(select(self.now), prepared=True)

    def compile(self, clause: Any, *, prepared: bool = False) -> Statement:
        return Statement(clause, self.compiler, prepared=prepared)

    def read_clock(self, session: Session) -> int:
        return int(session.rows(self._clock)[0][0])

    def limit_of(self, parameter: str) -> Any:
        """A parameter for LIMIT."""
        return bindparam(parameter)

    def allow_scans(self, session: Session) -> None:  # noqa: B027
        """Call this before a statement that reads a whole table."""

    def packed(self, simple: Any, job: Any) -> tuple[list[Any], Callable[[Rows], Rows]]:
        """The columns to select for a reserve, and a function that turns their rows into the first
        six of `claiming.details`. The payload is None for a job that is not `simple`."""
        small = [case((simple, column)) for column in (job.payload, job.headers)]
        return [job.id, job.name, *small, job.key_and_group, job.ready_at], lambda rows: rows

    @abstractmethod
    def engine(self, url: URL, timeout: float) -> Engine:
        """An engine in autocommit mode, with a deadline on every read."""

    def borrow(self, connection: Any, known: dict[str, Any]) -> Callable[[Any], None] | None:
        """Prepare a connection of the caller's engine, and return what undoes that, if anything.

        `known` lasts as long as the connection does.
        """
        return None

    def require_room(self, session: Session, sizes: Iterable[int]) -> None:
        """Raise `WriteRefused` unless a statement can carry a row of each of these sizes."""
        return

    @abstractmethod
    def fault(self, error: Exception) -> Fault: ...

    def listens(self, session: Session) -> bool:
        """Whether its connections can wait for notifications."""
        return False

    def socket(self, connection: Any) -> int | None:
        """The descriptor that turns readable if the server closes an idle connection."""
        return None

    @abstractmethod
    def version(self, session: Session) -> tuple[str, bool]:
        """The server's name and version, and whether it honours SKIP LOCKED."""

    def diagnose(self, session: Session) -> list[Finding]:
        return []

    @abstractmethod
    def among(self, column: Any, parameter: str) -> ColumnElement[bool]:
        """`column IN (...)`, for a parameter that `words` has made."""

    @abstractmethod
    def words(self, words: Iterable[str]) -> object: ...

    @abstractmethod
    def insert(self, table: Table, overwrite: Sequence[str] = ()) -> Any:
        """An INSERT that, for a row whose key exists, writes only the columns in `overwrite`."""

    def keyed(self, table: Table, column: Any, parameter: str) -> ColumnElement[bool]:
        """Some rows of one queue, by the first column of their primary key."""
        return self.among(column, parameter) & (table.c.queue == bindparam("queue_"))

    def by_queue(self, jobs: Iterable[tuple[str, str]]) -> Iterator[Params]:
        """The parameters of `keyed` for each queue, given queues and `ids`."""
        ids = defaultdict(list)
        for queue, id in jobs:
            ids[queue].append(id)
        return ({"queue_": queue, "ids": self.words(own)} for queue, own in ids.items())

    def in_set(self, value: Any, parameter: str) -> ColumnElement[bool]:
        """As `among`, for a value that no index has, and that is tested for many rows."""
        return self.among(value, parameter)

    def beyond(self, columns: Sequence[Any], *, descending: bool = False) -> ColumnElement[bool]:
        """The rows that come after a `position` in the order of these columns."""
        row, last = tuple_(*columns), tuple_(*map(bindparam, position(columns)))
        return row < last if descending else row > last

    def contains(self, column: Any, part: Any) -> ColumnElement[bool]:
        """Whether some bytes are a part of a column's."""
        return func.instr(column, part) > inline(0)

    def keep_to_indexes(self, session: Session) -> None:
        """Forbid scans of whole tables for the rest of the transaction."""
        return

    def among_texts(self, column: Any, parameter: str) -> ColumnElement[bool]:
        """As `among`, for a parameter that `texts` has made, whose items may have spaces."""
        return self.among(column, parameter)

    def texts(self, texts: Iterable[str]) -> object:
        return self.words(texts)

    def indexed_queue(self, row: Any) -> ColumnElement[str]:
        """The queue column, for a query that is to use the secondary index."""
        return row.queue  # type: ignore[no-any-return]

    def by_index(self, statement: Any, table: Table, index: str | None) -> Any:
        """Make a statement use the index whose name has this ending, or else the primary key."""
        return statement

    def by_order(self, query: Select[Any], table: Table | None = None) -> Any:
        """Make a query on the jobs, or the groups, use their one secondary index."""
        return self.by_index(query, self.tables.jobs if table is None else table, "line")

    def by_id(self, statement: Any, table: Table | None = None) -> Any:
        """Make a statement on the jobs, or another table, use the primary key."""
        return self.by_index(statement, self.tables.jobs if table is None else table, None)

    def in_turn(self, condition: ColumnElement[bool]) -> ColumnElement[bool]:
        """Make the transactions that have the same `worker` parameter wait for each other."""
        return condition

    def first_at(
        self, queue: Any, state: int, table: Table | None = None, *conditions: Any
    ) -> ColumnElement[int]:
        """The `at` of a queue's first job, or group, in a state, or NULL."""
        table = self.tables.jobs if table is None else table
        row = table.c
        query = (
            select(row.at)
            .where(*self._without_group(table), self.indexed_queue(row) == queue)
            .where(row.state == inline(state), *conditions)
            .order_by(row.rank, row.at)
            .limit(inline(1))
        )
        return self.by_order(query, table).scalar_subquery()  # type: ignore[no-any-return]

    def heads(self, table: Table) -> list[Select[Any]]:
        """Queries for rows of (queue, the `at` of a first job or group, or NULL), which skip
        through the index rather than read it."""

        def after(name: Any) -> Any:
            queue = self.indexed_queue(table.c)
            query = select(table.c.queue).where(*self._without_group(table), queue > name)
            return query.order_by(queue).limit(inline(1)).scalar_subquery()

        queues = select(after(literal_column("''")).label("name"))
        walk = queues.cte(f"queues_of_{'jobs' if table is self.tables.jobs else 'groups'}", True)
        walk = walk.union_all(select(after(walk.c.name)).where(walk.c.name != null()))
        ready, delayed, *others = (
            self.first_at(walk.c.name, state, table)
            for state in (READY, DELAYED, RUNNING, WAITING_TO_RUN)
            if state != WAITING_TO_RUN or table is self.tables.jobs
        )
        times = func.coalesce(ready, delayed), *others
        return [select(walk.c.name, at.label("at")) for at in times]

    def _without_group(self, table: Table) -> list[ColumnElement[bool]]:
        return [table.c.ready_group == inline(0)] if table is self.tables.jobs else []

    @abstractmethod
    def firsts(self) -> Firsts:
        """Reads `first_of_group` for many groups at once."""

    def first_of_group(self, job: Any, group_hash: Any) -> Select[Any]:
        """Rows of (group hash, rank, at, id, size) for a group's first `limit` ready jobs."""
        return (
            select(job.ready_group, job.rank, job.at, job.id, job.size)
            .where(job.ready_group == group_hash, self.indexed_queue(job) == bindparam("queue_"))
            .where(job.state == inline(READY))
            .order_by(job.rank, job.at, job.id)
            .limit(self.limit)
        )

    def _by_groups(self, query: Select[Any]) -> Firsts:
        statement = self.compile(query)
        return lambda session, queue, hashes, limit: session.rows(
            statement, {"queue_": queue, "limit": limit, "hashes": self.words(map(str, hashes))}
        )


def on_conflict(insert: Any, overwrite: Sequence[str]) -> Any:
    """`Dialect.insert`, as PostgreSQL and SQLite spell it."""
    if not overwrite:
        return insert.on_conflict_do_nothing()
    values = {name: insert.excluded[name] for name in overwrite}
    return insert.on_conflict_do_update(index_elements=insert.table.primary_key, set_=values)


MOST_CONNECTIONS = 16
"""Calls that hang on a silent link must leave room for a renewal."""
POOL: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "pool_size": MOST_CONNECTIONS,
    "max_overflow": 0,
    "pool_use_lifo": True,
    "pool_reset_on_return": None,
    "execution_options": {"queuekit": True},
}
