"""The table of completions. It is created on first use, on another connection than the caller's.

No statement has parameters, because drivers spell those in different ways. `literal` writes values.
"""

import re
import sqlite3
from contextlib import closing
from typing import NamedTuple

from queuekit.contracts.sharing import COMPLETIONS
from queuekit.errors import ConfigError
from queuekit.transactions.completing.sessions import Session

_INSERTS = {
    "postgresql": "INSERT INTO {} VALUES ({}) ON CONFLICT DO NOTHING",
    "mysql": "INSERT IGNORE INTO {} VALUES ({})",
    "sqlite": "INSERT OR IGNORE INTO {} VALUES ({})",
}
FAMILIES = _INSERTS.keys()

# The second key is there for its index, which every database lets a CREATE TABLE make in this way.
_COLUMNS = """(
    job_id VARCHAR(64) NOT NULL,
    stamp BIGINT NOT NULL,
    prefix VARCHAR(40) NOT NULL,
    connection_name VARCHAR(80) NOT NULL,
    completed_at BIGINT NOT NULL,
    PRIMARY KEY (job_id, stamp),
    UNIQUE (prefix, completed_at, job_id, stamp)
)"""
_ON_MYSQL = " ENGINE=InnoDB CHARACTER SET ascii COLLATE ascii_bin"
_IS_MISSING = re.compile(rf"no such table: {COMPLETIONS}|{COMPLETIONS}' doesn't exist")


class Row(NamedTuple):
    job_id: str
    stamp: int
    """A debounced dispatch can take over an earlier one's id. This tells the two apart."""
    prefix: str
    connection_name: str
    """These two say where to look for the job before its row is pruned."""
    completed_at: int


class Locked(Exception):
    """The table is missing from a SQLite file, which the caller's transaction may have locked."""

    def __init__(self, path: str) -> None:
        self.path = path


def literal(value: object) -> str:
    return "'" + re.sub(r"[^\w-]", "_", value) + "'" if isinstance(value, str) else str(value)


def is_missing(error: Exception) -> bool:
    return bool(_IS_MISSING.search(str(error)))


def insert(session: Session, row: Row) -> bool:
    """Returns False if the job has a row. If another run has yet to commit one, it waits."""
    sql = _INSERTS[session.family].format(COMPLETIONS, ", ".join(map(literal, row)))
    if session.family == "postgresql":  # There, a statement that fails ends the transaction.
        if not name_on_postgresql(session):
            _create_on_server(session)
        return bool(session.execute(sql).changed)
    try:
        return bool(session.execute(sql).changed)
    except Exception as error:
        if not is_missing(error):
            raise
    if session.family == "mysql":
        _create_on_server(session)
    elif not (path := session.execute("PRAGMA database_list").rows[0][2]):
        session.execute(_creation(COMPLETIONS))  # No other connection can reach one in memory.
    else:
        session.wait(lambda: create_in_file(path, seconds=0.25))
        try:
            return bool(session.execute(sql).changed)
        except Exception:  # A transaction that has read cannot write after another's commit.
            raise Locked(path) from None
    return bool(session.execute(sql).changed)


def name_on_postgresql(session: Session) -> str:
    """The table's name with its schema, as this session's search path finds it, or nothing."""
    rows = session.execute(
        "SELECT CAST(CAST(relnamespace AS regnamespace) AS text) FROM pg_class "
        f"WHERE oid = to_regclass('{COMPLETIONS}')"
    ).rows
    return f"{rows[0][0]}.{COMPLETIONS}" if rows else ""


def create_in_file(path: str, *, seconds: float) -> None:
    try:
        with closing(sqlite3.connect(path, timeout=seconds, isolation_level=None)) as connection:
            connection.execute(_creation(COMPLETIONS))
    except sqlite3.Error as error:
        raise Locked(path) if "locked" in str(error) else _cannot_create(error) from error


def _create_on_server(session: Session) -> None:
    if session.family == "mysql":
        sql = _creation(COMPLETIONS) + _ON_MYSQL
    else:
        ((schema,),) = session.execute("SELECT quote_ident(current_schema())").rows
        sql = _creation(f"{schema}.{COMPLETIONS}")
    try:
        with session.apart() as execute:
            execute(sql)
    except Exception as error:
        # On PostgreSQL, two that create it at once can collide in spite of IF NOT EXISTS.
        if not re.search("already exists|duplicate key", str(error)):
            raise _cannot_create(error) from error


def _creation(name: str) -> str:
    return f"CREATE TABLE IF NOT EXISTS {name} {_COLUMNS}"


def _cannot_create(error: Exception) -> ConfigError:
    return ConfigError(
        f"complete_in() needs the table {COMPLETIONS}, and cannot create it: "
        f"{str(error).strip()}. Create it as docs/durable.md shows, or let this login do so."
    )
