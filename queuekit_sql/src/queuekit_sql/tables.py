"""The tables. Times are microseconds since the epoch on the database's clock."""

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
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

FORMAT = 1
READY, DELAYED, RUNNING, FAILED = range(4)
IN_TURN, RESTING, NUDGE, LOCK = range(4)
"""The states of a row of `groups`. A survey reads them as it does a job's."""
FOR_EVER = 10**18

BULKY = 4096
"""Up to this many bytes, a job's `size` is 0."""

LINE_COLLATION = "POSIX"
"""PostgreSQL takes no hints, and would as soon read all of an index that it believes empty. This
sorts as "C" does, but a condition on the queue then fits either the primary key or the line."""

_LINE_OPTIONS: dict[str, Any] = {"postgresql_ops": {"queue": f'COLLATE "{LINE_COLLATION}"'}}
_MYSQL_OPTIONS: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4"}
_BYTES = LargeBinary().with_variant(mysql.LONGBLOB(), "mysql")
_TEXT = Text().with_variant(mysql.LONGTEXT(), "mysql")


def _word(length: int) -> TypeEngine[str]:
    """ASCII without spaces, compared byte by byte."""
    return (
        String(length)
        .with_variant(String(length, collation="C"), "postgresql")
        .with_variant(mysql.VARCHAR(length, charset="ascii", collation="ascii_bin"), "mysql")
    )


def _key(length: int) -> TypeEngine[str]:
    """Like a word, but trailing spaces count, which on MySQL takes a binary column."""
    return (
        String(length)
        .with_variant(String(length, collation="C"), "postgresql")
        .with_variant(mysql.VARBINARY(length), "mysql")
    )


class Tables:
    def __init__(self, prefix: str, *, own_schema: bool) -> None:
        self.metadata = MetaData(schema=prefix if own_schema else None)
        stem = "" if own_schema else f"{prefix}_"
        zero = text("0")
        self.jobs = Table(
            f"{stem}jobs",
            self.metadata,
            Column("id", _word(64), primary_key=True),
            Column("queue", _word(180), primary_key=True),
            Column("state", SmallInteger, nullable=False, server_default=zero),
            # One index serves every state, because these three change their meaning with it.
            # While the job is ready, `lane` is its `home` and `nice` is minus its priority; else
            # both are 0. `at` is when it is due, its lease ends, or it failed.
            Column("lane", BigInteger, nullable=False, server_default=zero),
            Column("nice", SmallInteger, nullable=False, server_default=zero),
            Column("at", BigInteger, nullable=False),
            Column("ready_at", BigInteger, nullable=False),
            Column("priority", SmallInteger, nullable=False, server_default=zero),
            Column("size", Integer, nullable=False, server_default=zero),
            Column("home", BigInteger, nullable=False, server_default=zero),
            Column("holds", SmallInteger, nullable=False, server_default=zero),
            Column("token", _word(40)),
            Column("attempts", Integer),
            Column("crashes", Integer),
            Column("name", String(255), nullable=False),
            Column("traits", String(400)),
            Column("headers", _TEXT),
            Column("error", Text),
            Column("notes", _TEXT),
            Column("payload", _BYTES, nullable=False),
            Index(
                f"{stem}jobs_line", "lane", "queue", "state", "nice", "at", "id", **_LINE_OPTIONS
            ),
            **_MYSQL_OPTIONS,
        )
        self.holders = Table(
            f"{stem}holders",
            self.metadata,
            Column("name", _word(32), primary_key=True),
            Column("queue", _word(180), primary_key=True),
            Column("id", _word(64), nullable=False),
            **_MYSQL_OPTIONS,
        )
        self.groups = Table(
            f"{stem}groups",
            self.metadata,
            Column("id", _word(40), primary_key=True),
            Column("queue", _word(180), primary_key=True),
            Column("state", SmallInteger, nullable=False),
            Column("nice", SmallInteger, nullable=False),
            # A ticket while the group takes turns, and else when to look at it again.
            Column("at", BigInteger, nullable=False),
            Column("lane", BigInteger, nullable=False),
            Column("head", SmallInteger),  # its `nice` while it rests, when the index needs a 0
            Column("spec", String(360), nullable=False),
            Column("usage", _TEXT),
            Index(f"{stem}groups_line", "queue", "state", "nice", "at", "id", **_LINE_OPTIONS),
            **_MYSQL_OPTIONS,
        )
        self.records = Table(
            f"{stem}records",
            self.metadata,
            Column("kind", _key(180), primary_key=True),
            Column("name", _key(180), primary_key=True),
            Column("written_at", BigInteger, nullable=False),
            Column("expires_at", BigInteger, nullable=False),
            Column("value", _BYTES, nullable=False),
            Index(f"{stem}records_expiry", "expires_at"),
            **_MYSQL_OPTIONS,
        )


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def key_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()
