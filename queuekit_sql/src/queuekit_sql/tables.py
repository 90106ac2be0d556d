"""The tables. Times are microseconds since the epoch on the database's clock."""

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

FORMAT = 1
READY, DELAYED, RUNNING, FAILED = range(4)
IN_TURN, RESTING, EVENTS, LOCK = range(4)
"""The states of a row of `groups`. A survey reads them as it does a job's."""
FOR_EVER = 10**18

BULKY = 4096
"""Up to this many bytes, a job's `size` is 0."""

ORDER_COLLATION = "POSIX"
"""PostgreSQL takes no hints, and would as soon read all of an index that it believes empty. This
sorts as "C" does, but a condition on the queue then fits either the primary key or the line."""


class _Flavour:
    """The types and options that differ between databases."""

    def __init__(self, family: str) -> None:
        self.bytes: TypeEngine[bytes] = LargeBinary()
        self.text: TypeEngine[str] = Text()
        self.word: Callable[[int], TypeEngine[Any]] = String
        """ASCII without spaces, compared byte by byte."""
        self.key: Callable[[int], TypeEngine[Any]] = String
        """Like a word, but trailing spaces count, which on MySQL takes a binary column."""
        self.table: dict[str, Any] = {}
        self.line: dict[str, Any] = {}
        if family == "postgresql":
            self.word = self.key = partial(String, collation="C")
            self.line = {"postgresql_ops": {"queue": f'COLLATE "{ORDER_COLLATION}"'}}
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
        zero, own = text("0"), _Flavour(family)
        self.jobs = Table(
            f"{stem}jobs",
            self.metadata,
            Column("id", own.word(64), primary_key=True),
            Column("queue", own.word(180), primary_key=True),
            Column("state", SmallInteger, nullable=False, server_default=zero),
            # One index serves every state, because these three change their meaning with it.
            # While the job is ready, `lane` is its group's hash and `nice` is minus its priority;
            # else both are 0. `at` is when it is due, its lease ends, or it failed.
            Column("lane", BigInteger, key="ready_group", nullable=False, server_default=zero),
            Column("nice", SmallInteger, key="rank", nullable=False, server_default=zero),
            Column("at", BigInteger, nullable=False),
            Column("ready_at", BigInteger, nullable=False),
            Column("priority", SmallInteger, nullable=False, server_default=zero),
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
            Index(
                f"{stem}jobs_line", "ready_group", "queue", "state", "rank", "at", "id", **own.line
            ),
            **own.table,
        )
        self.holders = Table(
            f"{stem}holders",
            self.metadata,
            Column("name", own.word(32), primary_key=True),
            Column("queue", own.word(180), primary_key=True),
            Column("id", own.word(64), nullable=False),
            **own.table,
        )
        self.groups = Table(
            f"{stem}groups",
            self.metadata,
            Column("id", own.word(40), primary_key=True),
            Column("queue", own.word(180), primary_key=True),
            Column("state", SmallInteger, nullable=False),
            Column("nice", SmallInteger, key="rank", nullable=False),
            # A turn while the group takes turns, and else when to look at it again.
            Column("at", BigInteger, nullable=False),
            Column("lane", BigInteger, key="group_hash", nullable=False),
            Column(
                "head", SmallInteger, key="first_rank"
            ),  # its `rank` while it rests, when the index needs a 0
            Column("spec", String(360), nullable=False),
            Column("usage", own.text),
            Index(f"{stem}groups_line", "queue", "state", "rank", "at", "id", **own.line),
            **own.table,
        )
        self.records = Table(
            f"{stem}records",
            self.metadata,
            Column("kind", own.key(180), primary_key=True),
            Column("name", own.key(180), primary_key=True),
            Column("written_at", BigInteger, nullable=False),
            Column("expires_at", BigInteger, nullable=False),
            Column("value", own.bytes, nullable=False),
            Index(f"{stem}records_expiry", "expires_at"),
            **own.table,
        )


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def key_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()
