"""Creates the tables, and checks the format of those that exist."""

from collections.abc import Callable

from sqlalchemy import Table

from queuekit.contracts import Finding, Write
from queuekit.errors import ConfigError, ConnectionFailed, OutcomeUnknown
from queuekit_sql.database import Database, MissingTables
from queuekit_sql.dialects import Fault
from queuekit_sql.records import FORMAT_KIND, Records
from queuekit_sql.session import Session
from queuekit_sql.tables import FOR_EVER, FORMAT


class Schema:
    def __init__(self, database: Database, records: Records, automatic: bool) -> None:
        self._database = database
        self._records = records
        self._automatic = automatic
        self.checked = False

    def require(self) -> None:
        """Checks once, so tables that vanish later are an error and are not made again."""
        if self.checked:
            return
        if self._automatic:
            self.migrate()
        elif not self._exists():
            raise MissingTables(
                f"queuekit's tables are missing from {self._database.address}, and "
                "QUEUE_AUTO_MIGRATE is false. Run `queuekit migrate`."
            )
        self.checked = True

    def require_on(self, database: Database) -> None:
        Schema(database, self._records, self._automatic).require()
        self.checked = True

    def require_within(self, session: Session, write: Callable[[], object]) -> None:
        """On SQLite, in the application's transaction. The write comes first, because a
        transaction that reads first fails at once if another has written since."""
        dialect, written = self._database.dialect, False
        try:
            write()
            written = True
            self.checked = self._look(session)
        except Exception as error:
            if dialect.fault(error) is not Fault.NO_TABLE or not self._automatic:
                raise
        # Tables made here do not count as checked, since the transaction may yet roll back.
        if self._automatic and not self.checked:
            for statement in dialect.schema():
                session.raw(statement)
            self._stamp(session)
            if not written:
                write()

    def migrate(self) -> None:
        if not self._exists():
            try:
                self._database.run(self._create)
            except OutcomeUnknown as error:
                raise ConnectionFailed(str(error)) from error  # no job is affected either way

    def script(self) -> str:
        dialect = self._database.dialect
        records = self._quoted(dialect.tables.records)
        version = f"CAST('{FORMAT}' AS BLOB)" if dialect.name == "sqlite" else f"'{FORMAT}'"
        stamp = (
            f"INSERT INTO {records} VALUES ('{FORMAT_KIND}', 'version', 0, {FOR_EVER}, {version})"
        )
        return "".join(f"{statement};\n\n" for statement in (*dialect.schema(), stamp)).rstrip()

    def diagnose(self) -> Finding:
        if self._exists():
            return Finding("schema", "ok", f"Format {FORMAT}")
        if self._automatic:
            fix = "They are made on first use, or by `queuekit migrate`."
            return Finding("schema", "warning", "The tables do not exist yet.", fix)
        return Finding("schema", "error", "The tables do not exist.", "Run `queuekit migrate`.")

    def _exists(self) -> bool:
        try:
            return self._database.run(self._look)
        except MissingTables:
            return False

    def _look(self, session: Session) -> bool:
        stamp = self._records.read(session, FORMAT_KIND).get("version")
        if stamp and int(stamp.value) > FORMAT:
            raise ConfigError(
                f"{self._database.address} holds jobs in format {int(stamp.value)}, and this "
                f"release of queuekit reads format {FORMAT}. Upgrade queuekit and queuekit-sql."
            )
        tables = self._database.dialect.tables.metadata.sorted_tables
        session.raw(f"SELECT 1 FROM {', '.join(map(self._quoted, tables))} LIMIT 0")
        return stamp is not None

    def _quoted(self, table: Table) -> str:
        return self._database.dialect.compiler.identifier_preparer.format_table(table)

    def _create(self, session: Session) -> None:
        self._database.dialect.create_schema(session)
        self._stamp(session)

    def _stamp(self, session: Session) -> None:
        session.begin()
        self._records.write(session, [Write(FORMAT_KIND, "version", b"%d" % FORMAT, None)])
