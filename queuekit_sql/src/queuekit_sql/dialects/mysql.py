"""MySQL and MariaDB, through PyMySQL."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import Any

from sqlalchemy import (
    URL,
    BigInteger,
    ColumnElement,
    Engine,
    Select,
    Table,
    bindparam,
    case,
    create_engine,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects.mysql import base, insert

from queuekit.contracts import Finding
from queuekit.errors import WriteRefused
from queuekit_sql import urls
from queuekit_sql.dialects.base import POOL, Dialect, Fault, Firsts
from queuekit_sql.session import Session
from queuekit_sql.statement import Rows, inline, position
from queuekit_sql.states import BECOME_READY, READY
from queuekit_sql.tables import key_text

_FAULTS = {
    **dict.fromkeys((1020, 1205, 1213), Fault.CONFLICT),
    **dict.fromkeys((1047, 1053, 1152, 1156, 1158, 1159, 1160, 1161, 1180, 1317), Fault.LOST),
    **dict.fromkeys((1927, 2003, 2006, 2013, 2014, 2055, 4031), Fault.LOST),
    **dict.fromkeys((1290, 1792, 1836), Fault.READ_ONLY),
    **dict.fromkeys((1044, 1142, 1143), Fault.DENIED),
    **dict.fromkeys((1021, 1114), Fault.FULL),
    **dict.fromkeys((1050, 1060, 1061), Fault.EXISTS),
    **dict.fromkeys((1118, 1153, 1197, 1300, 1366, 1406, 3819, 4025), Fault.REFUSED),
    **dict.fromkeys((1054, 1146), Fault.NO_TABLE),
    1665: Fault.BINARY_LOG,
}
_PLAIN_MODE = "STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION"
_OTHER_SYNTAX = re.compile("ORACLE|NO_BACKSLASH_ESCAPES|EMPTY_STRING_IS_NULL|SIMULTANEOUS")
"""The parts of `sql_mode` that change what queuekit's statements mean."""
_ALWAYS_FITS, _REST_OF_STATEMENT = 1 << 18, 1 << 16


def honours_skip_locked(version: str) -> bool:
    """TiDB claims to be MySQL 8, and accepts the clause without locking anything."""

    def number(text: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", text)[:3]]

    if "MariaDB" in version:
        return number(version.removeprefix("5.5.5-")) >= [10, 6]
    return number(version) >= [8, 0, 1] and not re.search("TiDB|Vitess", version)


class MySQL(Dialect):
    name = "mysql"
    compiler = base.MySQLDialect(paramstyle="pyformat")
    now = literal_column("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))", BigInteger)
    has_packet_limit = True
    longest_idle = 15

    def engine(self, url: URL, timeout: float) -> Engine:
        from queuekit_sql.dialects import pymysql_connection

        names = (f"{step}_timeout" for step in ("connect", "read", "write"))
        timeouts = {name: float(str(url.query.get(name, timeout))) for name in names}
        if min(timeouts.values()) <= 0:
            raise ValueError("a timeout must be more than 0")

        def connect() -> Any:
            # An option file is read for each connection, because its password may be rotated.
            connection = pymysql_connection.connect(urls.completed(url), timeouts)
            with connection.cursor() as cursor:
                # The server's defaults or an `init_command` may have chosen otherwise.
                cursor.execute(f"SET NAMES utf8mb4, sql_mode = '{_PLAIN_MODE}'")
                # Under REPEATABLE READ, an empty reserve would lock the gap that a push needs.
                cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
                # A client that freezes inside a transaction must not keep its row locks.
                # MariaDB makes a join of a list of 1,000 ids, which takes three times as long.
                cursor.execute(
                    "SET wait_timeout = 20, innodb_lock_wait_timeout = %s "
                    "/*M!100318 , in_predicate_conversion_threshold = 0 */",
                    [max(int(self.lock_wait), 1)],
                )
            return connection

        return create_engine(url, creator=connect, pool_timeout=timeout, **POOL)

    def borrow(self, connection: Any, known: dict[str, Any]) -> Callable[[Any], None] | None:
        if "queuekit_sql_mode" not in known:
            known["queuekit_sql_mode"] = _sql_mode(connection)
        if not _OTHER_SYNTAX.search(known["queuekit_sql_mode"]):
            return None
        mode = _sql_mode(connection)
        _set_sql_mode(connection, _PLAIN_MODE)
        return lambda returned: _set_sql_mode(returned, mode)

    def require_room(self, session: Session, sizes: Iterable[int]) -> None:
        """The server closes the connection on a statement that is too long, as in an outage."""
        if (size := max(sizes, default=0)) < _ALWAYS_FITS:
            return
        limit = int(session.raw("SELECT @@max_allowed_packet")[0][0])
        if (needed := 2 * size + _REST_OF_STATEMENT) > limit:  # bytes are sent as hex digits
            raise WriteRefused(
                f"{size:,} bytes need a max_allowed_packet of {needed:,}, and it is {limit:,}. "
                "Raise it, or keep the data elsewhere"
            )

    def fault(self, error: Exception) -> Fault:
        code = error.args[0] if error.args else None
        return _FAULTS.get(code, Fault.OTHER) if isinstance(code, int) and code else Fault.LOST

    def socket(self, connection: Any) -> int | None:
        socket = getattr(connection, "_sock", None)
        return int(socket.fileno()) if socket else None

    def version(self, session: Session) -> tuple[str, bool]:
        version = session.raw("SELECT VERSION()")[0][0]
        name = "MariaDB" if "MariaDB" in version else "MySQL"
        return f"{name} {version.partition('-')[0]}", honours_skip_locked(version)

    def diagnose(self, session: Session) -> list[Finding]:
        ((flush, logs, log_format),) = session.raw(
            "SELECT @@innodb_flush_log_at_trx_commit, @@log_bin AND @@sql_log_bin, @@binlog_format"
        )
        findings = []
        if logs and log_format == "STATEMENT":
            text = "binlog_format is STATEMENT, which cannot log queuekit's writes."
            findings.append(Finding("binary log", "error", text, "Set it to MIXED or ROW."))
        if flush not in (1, 3):
            text = "Commits are not flushed to disk, so a crash can lose the latest jobs."
            fix = "Set innodb_flush_log_at_trx_commit = 1."
            findings.append(Finding("persistence", "warning", text, fix))
        return findings

    def among(self, column: Any, parameter: str) -> ColumnElement[bool]:
        return column.op("IN", is_comparison=True)(bindparam(parameter))  # type: ignore[no-any-return]

    def words(self, words: Iterable[str]) -> object:
        return tuple(words)

    def packed(self, simple: Any, job: Any) -> tuple[list[Any], Callable[[Rows], Rows]]:
        """One column, because PyMySQL takes longer over a field than the server over a row."""
        empty, newline = literal_column("''"), literal_column("x'0A'")  # type: ignore[var-annotated]
        texts = (
            job.id,
            job.name,
            func.coalesce(job.headers, empty),
            func.coalesce(job.key_and_group, empty),
            job.ready_at,
        )
        column = case((simple, func.concat_ws(newline, *texts, job.payload)), else_=job.id)
        return [column], lambda rows: [_unpack(*row[0].split(b"\n", 5)) for row in rows]

    def insert(self, table: Table, overwrite: Sequence[str] = ()) -> Any:
        key = next(iter(table.primary_key))
        values = {name: literal_column(f"VALUES(`{table.c[name].name}`)") for name in overwrite}  # type: ignore[var-annotated]
        return insert(table).on_duplicate_key_update(values or {key.key: key})

    def beyond(self, columns: Sequence[Any], *, descending: bool = False) -> ColumnElement[bool]:
        """MySQL does not use an index for a comparison of rows, so this spells it out."""
        condition = None
        for column, name in reversed(list(zip(columns, position(columns), strict=True))):
            last: Any = bindparam(name)
            further = column < last if descending else column > last
            condition = further if condition is None else further | ((column == last) & condition)
        return condition  # type: ignore[return-value]

    def by_index(self, statement: Any, table: Table, index: str | None) -> Any:
        # On a small table MySQL prefers a scan, which waits for every row that others hold.
        hint = f"FORCE INDEX (`{table.name}_{index}`)" if index else "FORCE INDEX (PRIMARY)"
        if statement.is_select:
            return statement.with_hint(table, hint)
        statement = statement.with_hint(hint)
        if statement.is_delete:  # Only the multiple-table form takes a hint.
            return statement.prefix_with(f"`{table.name}`")
        return statement

    def heads(self, table: Table) -> list[Select[Any]]:
        row, ungrouped = table.c, self._without_group(table)
        firsts = (
            select(row.queue, row.state, func.min(row.at).label("at"))
            .where(*ungrouped)
            .group_by(*([row.ready_group] if ungrouped else []), row.queue, row.state, row.rank)
        )
        first = self.by_order(firsts, table).subquery().c
        wanted = [inline(state) for state in (READY, *BECOME_READY)]
        return [select(first.queue.label("name"), first.at).where(first.state.in_(wanted))]

    def firsts(self) -> Firsts:
        """Before MySQL 8, a subquery cannot depend on another table's row."""
        one = self.by_order(self.first_of_group(self.tables.jobs.c, bindparam("group_hash_")))
        sql = f"({self.compile(one).sql})"

        def read(session: Session, queue: str, hashes: Iterable[int], limit: int) -> Rows:
            known = {"queue_": session.connection.escape(queue), "limit": limit}
            parts = [sql % (known | {"group_hash_": group_hash}) for group_hash in hashes]
            unions = (" UNION ALL ".join(parts[n : n + 100]) for n in range(0, len(parts), 100))
            return [row for union in unions for row in session.raw(union)]

        return read


def _unpack(id: bytes, *rest: bytes) -> tuple[Any, ...]:
    if not rest:
        return id.decode(), None, None
    name, headers, key_and_group, ready_at, payload = rest
    return (
        id.decode(),
        name.decode(),
        payload,
        headers.decode(),
        key_and_group.decode(),
        int(ready_at),
    )


def _sql_mode(connection: Any) -> str:
    with closing(connection.cursor()) as cursor:
        cursor.execute("SELECT @@sql_mode")
        return key_text(cursor.fetchall()[0][0])


def _set_sql_mode(connection: Any, mode: str) -> None:
    with closing(connection.cursor()) as cursor:
        cursor.execute(f"SET sql_mode = '{mode}'")
