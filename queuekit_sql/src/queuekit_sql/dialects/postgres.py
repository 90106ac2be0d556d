"""PostgreSQL, through psycopg 3."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import (
    URL,
    BigInteger,
    ColumnElement,
    Engine,
    Table,
    any_,
    bindparam,
    create_engine,
    event,
    func,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import base, insert

from queuekit.contracts import Finding
from queuekit_sql.dialects.base import POOL, Dialect, Fault, Firsts, on_conflict
from queuekit_sql.session import Session
from queuekit_sql.statement import inline
from queuekit_sql.tables import ORDER_COLLATION

_FAULTS = {
    **dict.fromkeys(("40001", "40P01", "55P03", "57014"), Fault.CONFLICT),
    **dict.fromkeys(("42P01", "42703", "3F000"), Fault.NO_TABLE),
    "23505": Fault.EXISTS,
    "23514": Fault.REFUSED,
    "25006": Fault.READ_ONLY,
    "42501": Fault.DENIED,
    "53100": Fault.FULL,
}
_KEEP_ALIVE = {"keepalives_idle": "30", "keepalives_interval": "5", "keepalives_count": "3"}
# A prepared statement may be planned while a table is empty, and must not scan it once it is large.
_KEEP_PLANS = "SET enable_seqscan = off; SET jit = off"


def _is_pooled(connection: Any) -> bool:
    """A pooler reports a process id of its own making, which differs from the server's."""
    (actual,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    return bool(actual != connection.info.backend_pid)


class Postgres(Dialect):
    name = "postgresql"
    compiler = base.PGDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    now = literal_column(
        "(date_part('epoch', statement_timestamp()) * 1000000)::bigint", BigInteger
    )
    returns_rows = True

    def __init__(self, prefix: str, lock_wait: float) -> None:
        super().__init__(prefix, lock_wait)
        # A client that freezes inside a transaction must not keep its row locks.
        self.begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            "SET LOCAL idle_in_transaction_session_timeout = '20s'; "
            f"SET LOCAL lock_timeout = {round(lock_wait * 1000)}"
        )

    def limit_of(self, parameter: str) -> Any:
        """A planner that cannot see the limit reads the index in order, whatever its statistics."""
        return select(bindparam(parameter)).scalar_subquery()

    def engine(self, url: URL, timeout: float) -> Engine:
        from queuekit_sql.dialects.psycopg_connection import Connection

        defaults = {"connect_timeout": str(max(round(timeout), 2)), "application_name": "queuekit"}
        url = url.set(query={**defaults, **_KEEP_ALIVE, **url.query, "client_encoding": "utf8"})
        engine = create_engine(url, pool_timeout=timeout, use_native_hstore=False, **POOL)

        @event.listens_for(engine, "do_connect")
        def connect(dialect: Any, record: Any, args: Any, options: Any) -> Connection:
            options = {name: value for name, value in options.items() if name != "assume_role"}
            connection = Connection.connect(
                *args, **options, prepare_threshold=None, autocommit=True
            )
            connection.reply_timeout = timeout
            try:
                if role := url.query.get("assume_role"):
                    connection.execute("SELECT set_config('role', %s, false)", [role])
                # Behind a pooler, settings would leak and prepared statements would be lost.
                if not _is_pooled(connection):
                    connection.execute(_KEEP_PLANS)
                    connection.prepares, connection.prepare_threshold = True, sys.maxsize
            except BaseException:
                connection.close()
                raise
            return connection

        return engine

    def fault(self, error: Exception) -> Fault:
        code = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
        if code in _FAULTS:
            return _FAULTS[code]
        # These classes are for bad data and for size limits. A driver's own check has no code.
        if str(code).startswith(("22", "54")) or type(error).__name__ == "DataError":
            return Fault.REFUSED
        return Fault.LOST if not code or code.startswith(("08", "57", "25P03")) else Fault.OTHER

    def allow_scans(self, session: Session) -> None:
        session.begin()
        session.raw("SET LOCAL enable_seqscan = on")

    def listens(self, session: Session) -> bool:
        """Behind a pooler, LISTEN fails silently."""
        connection = session.connection
        return hasattr(connection, "pgconn") and not _is_pooled(connection)

    def socket(self, connection: Any) -> int | None:
        return int(connection.fileno())

    def version(self, session: Session) -> tuple[str, bool]:
        return f"PostgreSQL {session.raw('SHOW server_version')[0][0].split()[0]}", True

    def diagnose(self, session: Session) -> list[Finding]:
        findings = [
            Finding(topic, "warning", f"{name} is off, so {harm}.", f"Set {name} = on.")
            for topic, name, harm in (
                ("persistence", "fsync", "a power cut can lose jobs"),
                ("persistence", "synchronous_commit", "a crash can lose the latest jobs"),
                ("vacuum", "autovacuum", "finished jobs slow the queue down"),
            )
            if session.raw(f"SHOW {name}")[0][0] == "off"
        ]
        if (encoding := session.raw("SHOW server_encoding")[0][0]) not in ("UTF8", "SQL_ASCII"):
            text = (
                f"The database is in {encoding}. An error with other characters is stored with "
                "escapes, and a job with them in its name or options is refused."
            )
            findings.append(Finding("encoding", "warning", text, "Use a database in UTF8."))
        return findings

    def among(self, column: Any, parameter: str) -> ColumnElement[bool]:
        words = func.string_to_array(bindparam(parameter), literal_column("' '"))
        return column == any_(words)  # type: ignore[no-any-return]

    def in_set(self, value: Any, parameter: str) -> ColumnElement[bool]:
        """With IS TRUE, the subquery is hashed once, and is not turned into a join."""
        words = func.unnest(func.string_to_array(bindparam(parameter), literal_column("' '")))
        return value.in_(select(words)).is_(true())  # type: ignore[no-any-return]

    def contains(self, column: Any, part: Any) -> ColumnElement[bool]:
        return func.pg_catalog.position(column, part) > inline(0)

    def words(self, words: Iterable[str]) -> object:
        return " ".join(words)

    def indexed_queue(self, row: Any) -> ColumnElement[str]:
        return row.queue.collate(ORDER_COLLATION)  # type: ignore[no-any-return]

    def keep_to_indexes(self, session: Session) -> None:
        session.raw("SET LOCAL enable_seqscan = off")

    def among_texts(self, column: Any, parameter: str) -> ColumnElement[bool]:
        texts = func.string_to_array(bindparam(parameter), func.chr(literal_column("10")))
        return column == any_(texts)  # type: ignore[no-any-return]

    def texts(self, texts: Iterable[str]) -> object:
        return "\n".join(texts)

    def firsts(self) -> Firsts:
        words = func.string_to_array(bindparam("hashes"), literal_column("' '"))
        hashes = select(func.unnest(words).cast(BigInteger).label("group_hash")).subquery("hashes")
        first = self.first_of_group(self.tables.jobs.c, hashes.c.group_hash).lateral("firsts")
        return self._by_groups(select(first).select_from(hashes.join(first, true())))

    def in_turn(self, condition: ColumnElement[bool]) -> ColumnElement[bool]:
        # A worker's renewal and its settlement lock the same rows, in whatever order their plans
        # have. A deadlock would last a second, and the renewals behind it would cause the next.
        key = func.hashtext(literal_column("'queuekit'")), func.hashtext(bindparam("worker"))
        return select(func.pg_advisory_xact_lock(*key)).scalar_subquery().is_not(None) & condition

    def insert(self, table: Table, overwrite: Sequence[str] = ()) -> Any:
        return on_conflict(insert(table), overwrite)
