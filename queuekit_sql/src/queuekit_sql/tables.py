"""The tables. Times are microseconds since the epoch on the database's clock.

Producers of format 1 still write to `jobs`, `holders`, `groups` and `records`. So those keep their
stored names, some of which have a plainer `key` in the code, and a column that is added to them
comes last and may be NULL.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    String,
    Table,
    Text,
    text,
)
from sqlalchemy.types import TypeEngine

IN_TURN, RESTING, EVENTS, LOCK = range(4)
"""The states of a row of `groups`. A survey reads the first three as it reads a job's."""
FOR_EVER = 10**18

ORDER_COLLATION = "POSIX"
"""The collation of `queue` in PostgreSQL's secondary indexes, which stands in for an index hint.

PostgreSQL is happy to read the whole of an index that it believes to be empty. This collation sorts
as the column's own "C" does, but a condition on the queue can use only an index with its collation.
So each query decides whether it uses the primary key or the secondary index.
"""


class _Types:
    """The types and options that differ between databases."""

    def __init__(self, family: str) -> None:
        self.bytes: TypeEngine[bytes] = LargeBinary()
        self.text: TypeEngine[str] = Text()
        self.word: Callable[[int], TypeEngine[Any]] = String
        """ASCII without spaces, compared byte by byte."""
        self.key: Callable[[int], TypeEngine[Any]] = String
        """Like a word, but trailing spaces count, which on MySQL takes a binary column."""
        self.table: dict[str, Any] = {}
        self.order: dict[str, Any] = {}
        if family == "postgresql":
            self.word = self.key = partial(String, collation="C")
            self.order = {"postgresql_ops": {"queue": f'COLLATE "{ORDER_COLLATION}"'}}
        elif family == "mysql":
            from sqlalchemy.dialects import mysql

            self.bytes, self.text, self.key = mysql.LONGBLOB(), mysql.LONGTEXT(), mysql.VARBINARY
            self.word = partial(mysql.VARCHAR, charset="ascii", collation="ascii_bin")
            self.table = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4"}


class Tables:
    def __init__(self, prefix: str, family: str) -> None:
        own_schema = family == "postgresql"
        self.metadata = MetaData(schema=prefix if own_schema else None)
        stem = "" if own_schema else f"{prefix}_"
        zero, own = text("0"), _Types(family)

        def table(name: str, *parts: Any) -> Table:
            return Table(stem + name, self.metadata, *parts, **own.table)

        order = "queue", "state", "rank", "at", "id"
        self.jobs = table(
            "jobs",
            Column("id", own.word(64), primary_key=True),
            Column("queue", own.word(180), primary_key=True),
            # One index serves every state. `states` says what `at` means in each of them.
            Column("state", SmallInteger, nullable=False, server_default=zero),
            # While the job is ready, these are its group's hash and minus its priority. Else 0.
            Column("lane", BigInteger, key="ready_group", nullable=False, server_default=zero),
            Column("nice", SmallInteger, key="rank", nullable=False, server_default=zero),
            Column("at", BigInteger, nullable=False),
            Column("ready_at", BigInteger, nullable=False),
            Column("priority", SmallInteger, nullable=False, server_default=zero),
            # The size of the payload and headers, or 0 if that is at most `SMALL_PAYLOAD`.
            Column("size", Integer, nullable=False, server_default=zero),
            Column("home", BigInteger, key="group_hash", nullable=False, server_default=zero),
            Column("holds", SmallInteger, nullable=False, server_default=zero),
            Column("token", own.word(40)),
            Column("attempts", Integer),
            Column("crashes", Integer),
            Column("name", String(255), nullable=False),
            Column("traits", String(400), key="key_and_group"),
            Column("headers", own.text),
            Column("error", Text),
            Column("notes", own.text),
            Column("payload", own.bytes, nullable=False),
            Column("cancelled", SmallInteger),
            Column("wait", own.word(200)),
            Column("takes_key", SmallInteger),
            Column("signal_count", Integer),
            Column("signal_weight", BigInteger),
            Index(f"{stem}jobs_line", "ready_group", *order, **own.order),
        )
        self.holders = table(
            "holders",
            Column("name", own.word(32), primary_key=True),
            Column("queue", own.word(180), primary_key=True),
            Column("id", own.word(64), nullable=False),
            Column("blocker", own.word(64)),
        )
        self.groups = table(
            "groups",
            Column("id", own.word(40), primary_key=True),
            Column("queue", own.word(180), primary_key=True),
            Column("state", SmallInteger, nullable=False),
            Column("nice", SmallInteger, key="rank", nullable=False),
            # The number of its turn while the group takes turns, and else when to look at it again.
            Column("at", BigInteger, nullable=False),
            Column("lane", BigInteger, key="group_hash", nullable=False),
            # A resting group's `rank` is 0 for the sake of the index. This keeps the real one.
            Column("head", SmallInteger, key="first_rank"),
            Column("spec", String(360), nullable=False),
            Column("usage", own.text),
            Index(f"{stem}groups_line", *order, **own.order),
        )
        self.records = table(
            "records",
            Column("kind", own.key(180), primary_key=True),
            Column("name", own.key(180), primary_key=True),
            Column("written_at", BigInteger, nullable=False),
            Column("expires_at", BigInteger, nullable=False),
            Column("value", own.bytes, nullable=False),
            Index(f"{stem}records_expiry", "expires_at"),
        )
        self.signals = table(
            "signals",
            # `job` is `id{queue}`, and `path` adds the name. With one column for each kind of
            # look-up, a list of many is a plain IN on every database.
            Column("path", own.word(426), primary_key=True),
            Column("job", own.word(246), nullable=False),
            Column("name", own.word(180), nullable=False),
            Column("weight", Integer, nullable=False),
            Column("size", Integer, nullable=False),
            Column("value", own.bytes, nullable=False),
            Index(f"{stem}signals_job", "job", "name"),
        )
        self.cancellations = table(
            "cancellations",
            Column("id", own.word(64), primary_key=True),
            Column("queue", own.word(180), primary_key=True),
        )
        self.results = table(
            "results",
            Column("id", own.word(64), primary_key=True),
            Column("queue", own.word(180), primary_key=True),
            Column("expires_at", BigInteger, nullable=False),
            Column("size", Integer, nullable=False),
            Column("value", own.bytes, nullable=False),
            Index(f"{stem}results_expiry", "expires_at"),
        )
        self.history = table(
            "history",
            Column("block", own.word(32), key="key", primary_key=True),
            Column("queue", own.word(180), nullable=False),
            Column("first_id", own.word(64), nullable=False),
            Column("last_id", own.word(64), nullable=False),
            Column("size", Integer, nullable=False),
            Column("summary", own.bytes, nullable=False),
            Column("data", own.bytes, nullable=False),
            Index(f"{stem}history_queue", "queue", "key"),
            # This one also lets the sizes be added up without reading any block.
            Index(f"{stem}history_ids", "last_id", "first_id", "key", "size"),
        )


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def key_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()
