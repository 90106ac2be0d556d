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
from queuekit_sql.tables import ORDER_COLLATION

_FAULTS = {
    **dict.fromkeys(("40001", "40P01", "55P03", "57014"), Fault.CONFLICT),
    **dict.fromkeys(("42P01", "3F000"), Fault.NO_TABLE),
    "23505": Fault.EXISTS,
    "23514": Fault.REFUSED,
    "25006": Fault.READ_ONLY,
    "42501": Fault.DENIED,
    "53100": Fault.FULL,
}
_KEEP_ALIVE = {"keepalives_idle": "30", "keepalives_interval": "5", "keepalives_count": "3"}
# A plan that is made for an empty table, and kept, must not read the whole of a large one.
_KEEP_PLANS = "SET enable_seqscan = off; SET jit = off"


def _is_pooled(connection: Any) -> bool:
    """A pooler shows itself by making up a process id."""
    (actual,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    return bool(actual != connection.info.backend_pid)


class Postgres(Dialect):
    name = "postgresql"
    compiler = base.PGDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    now = literal_column(
        "(date_part('epoch', statement_timestamp()) * 1000000)::bigint", BigInteger
    )
    # A client that freezes inside a transaction must not keep its row locks.
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; "
        "SET LOCAL idle_in_transaction_session_timeout = '20s'"
    )
    # Not knowing the limit, the planner reads the index in order whatever its statistics say.
    limit = select(bindparam("limit")).scalar_subquery()
    returns_rows = True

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
                if not _is_pooled(connection):  # where settings would leak and statements be lost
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
        # A worker's renewal and its settle lock the same rows, in whatever order the plans have.
        # Each deadlock would last a second, and the renewals behind it would make the next.
        key = func.hashtext(literal_column("'queuekit'")), func.hashtext(bindparam("holder"))
        return select(func.pg_advisory_xact_lock(*key)).scalar_subquery().is_not(None) & condition

    def insert(self, table: Table, overwrite: Sequence[str] = ()) -> Any:
        return on_conflict(insert(table), overwrite)

    def schema(self) -> list[str]:
        quote = self.compiler.identifier_preparer
        # Vacuum by the number of dead rows, however many jobs wait, and never lock the table
        # to shrink it.
        vacuum = (
            "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, "
            "autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false"
        )
        return [
            f"CREATE SCHEMA IF NOT EXISTS {quote.quote_schema(self.prefix)}",
            *super().schema(),
            *(
                f"ALTER TABLE {quote.format_table(table)} SET ({vacuum})"
                for table in self.tables.metadata.sorted_tables
            ),
            # A reserve gives each job a second entry here, and would else split every page.
            f"ALTER INDEX {quote.quote_schema(self.prefix)}.jobs_pkey SET (fillfactor = 45)",
        ]

    def create_schema(self, session: Session) -> None:
        session.begin()
        session.raw(f"SELECT pg_advisory_xact_lock(hashtext('queuekit {self.prefix}'))")
        ((schema, found),) = session.raw(
            "SELECT count(DISTINCT s.oid), count(t.oid) FROM pg_namespace s LEFT JOIN pg_class t "
            "ON t.relnamespace = s.oid AND relname IN ('jobs_line', 'groups_line', 'holders', "
            "'records_expiry') "
            f"WHERE nspname = '{self.prefix}'"
        )
        # Even IF NOT EXISTS needs the right to create a schema, and takes locks on a table.
        for statement in [] if found == 4 else self.schema()[schema:]:
            session.raw(statement)
