"""MySQL and MariaDB, through PyMySQL."""

import re
from collections.abc import Callable, Iterable, Sequence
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
    event,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects.mysql import base, insert

from queuekit.contracts import Finding
from queuekit_sql.dialects.base import POOL, Dialect, Fault, Firsts
from queuekit_sql.session import Session
from queuekit_sql.statement import Rows, inline
from queuekit_sql.tables import FAILED

_FAULTS = {
    **dict.fromkeys((1020, 1205, 1213), Fault.CONFLICT),
    **dict.fromkeys((1047, 1053, 1152, 1156, 1158, 1159, 1160, 1161, 1180, 1317), Fault.LOST),
    **dict.fromkeys((1927, 2003, 2006, 2013, 2014, 2055, 4031), Fault.LOST),
    **dict.fromkeys((1290, 1792, 1836), Fault.READ_ONLY),
    **dict.fromkeys((1044, 1142, 1143), Fault.DENIED),
    **dict.fromkeys((1021, 1114), Fault.FULL),
    **dict.fromkeys((1050, 1061), Fault.EXISTS),
    1146: Fault.NO_TABLE,
}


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
    longest_idle = 15

    def engine(self, url: URL, timeout: float) -> Engine:
        deadlines = {f"{step}_timeout": timeout for step in ("connect", "read", "write")}
        engine = create_engine(
            url.update_query_dict({"charset": "utf8mb4"}),
            connect_args={key: value for key, value in deadlines.items() if key not in url.query},
            pool_timeout=timeout,
            **POOL,
        )

        if engine.dialect.driver == "pymysql":
            connect = _with_one_tls_context(engine.dialect.loaded_dbapi.connect)
            event.listen(engine, "do_connect", lambda _, __, args, named: connect(*args, **named))

        @event.listens_for(engine, "connect")
        def set_up(connection: Any, record: Any) -> None:
            with connection.cursor() as cursor:
                # Under REPEATABLE READ, an empty reserve would lock the gap that a push needs.
                cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
                # A client that freezes inside a transaction must not keep its row locks.
                # MariaDB makes a join of a list of 1,000 ids, which takes three times as long.
                cursor.execute(
                    "SET wait_timeout = 20, innodb_lock_wait_timeout = %s "
                    "/*M!100318 , in_predicate_conversion_threshold = 0 */",
                    [max(int(timeout / 2), 1)],
                )

        return engine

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
        if session.raw("SELECT @@innodb_flush_log_at_trx_commit")[0][0] in (1, 3):
            return []
        text = "Commits are not flushed to disk, so a crash can lose the latest jobs."
        return [Finding("persistence", "warning", text, "Set innodb_flush_log_at_trx_commit = 1.")]

    def among(self, column: Any, parameter: str) -> ColumnElement[bool]:
        return column.op("IN", is_comparison=True)(bindparam(parameter))  # type: ignore[no-any-return]

    def words(self, words: Iterable[str]) -> object:
        return tuple(words)

    def packed(self, simple: Any, job: Any) -> tuple[list[Any], Callable[[Rows], Rows]]:
        """In one column, because PyMySQL takes longer over a field than the server over a row."""
        empty, newline = literal_column("''"), literal_column("x'0A'")  # type: ignore[var-annotated]
        texts = (
            job.id,
            job.name,
            func.coalesce(job.headers, empty),
            func.coalesce(job.traits, empty),
        )
        column = case((simple, func.concat_ws(newline, *texts, job.payload)), else_=job.id)
        return [column], lambda rows: [_unpack(*row[0].split(b"\n", 4)) for row in rows]

    def insert(self, table: Table, overwrite: Sequence[str] = ()) -> Any:
        key = next(iter(table.primary_key))
        values = {name: literal_column(f"VALUES(`{name}`)") for name in overwrite}  # type: ignore[var-annotated]
        return insert(table).on_duplicate_key_update(values or {key.name: key})

    def on_line(self, query: Select[Any], table: Table | None = None) -> Select[Any]:
        table = self.tables.jobs if table is None else table
        return query.with_hint(table, f"FORCE INDEX (`{table.name}_line`)")

    def by_id(self, statement: Any, table: Table | None = None) -> Any:
        # On a small table MySQL prefers a scan, which waits for every row that others hold.
        table = self.tables.jobs if table is None else table
        if statement.is_select:
            return statement.with_hint(table, "FORCE INDEX (PRIMARY)")
        statement = statement.with_hint("FORCE INDEX (PRIMARY)")
        if statement.is_delete:  # only the multiple-table form takes a hint
            return statement.prefix_with(f"`{table.name}`")
        return statement

    def heads(self, table: Table) -> list[Select[Any]]:
        row, lane = table.c, self._in_no_lane(table)
        firsts = (
            select(row.queue, row.state, func.min(row.at).label("at"))
            .where(*lane)
            .group_by(*[row.lane] * len(lane), row.queue, row.state, row.nice)
        )
        first = self.on_line(firsts, table).subquery().c
        return [select(first.queue.label("name"), first.at).where(first.state != inline(FAILED))]

    def firsts(self) -> Firsts:
        """Before MySQL 8, a subquery cannot depend on another table's row."""
        one = self.on_line(self.first_of_lane(self.tables.jobs.c, bindparam("lane_")))
        sql = f"({self.compile(one).sql})"

        def read(session: Session, queue: str, lanes: Iterable[int], limit: int) -> Rows:
            known = {"queue_": session.connection.escape(queue), "limit": limit}
            parts = [sql % (known | {"lane_": lane}) for lane in lanes]
            unions = (" UNION ALL ".join(parts[n : n + 100]) for n in range(0, len(parts), 100))
            return [row for union in unions for row in session.raw(union)]

        return read

    def create_schema(self, session: Session) -> None:
        for statement in self.schema():
            try:
                session.raw(statement)
            except Exception as error:
                if self.fault(error) is not Fault.EXISTS:
                    raise


def _unpack(
    id: bytes, name: bytes = b"", headers: bytes = b"", traits: bytes = b"", payload: Any = None
) -> tuple[Any, ...]:
    return id.decode(), name.decode(), payload, headers.decode(), traits.decode()


def _with_one_tls_context(connection_class: Any) -> Any:
    """Given no TLS options, PyMySQL loads the system's authorities at each attempt to connect."""

    class Connection(connection_class):  # type: ignore[misc]
        _plain_context = None

        def _create_ssl_ctx(self, options: Any) -> Any:
            if options:
                return super()._create_ssl_ctx(options)
            Connection._plain_context = self._plain_context or super()._create_ssl_ctx(options)
            return self._plain_context

    return Connection
