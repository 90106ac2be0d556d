"""The numbered migrations.

Each one asks the database's catalog what is missing, and adds only that. So it can be killed after
any statement and run again, even on MySQL, which cannot roll a change of the schema back. A table
is created in its latest form, so on an empty store the migrations that add columns do nothing.
"""

from dataclasses import dataclass

from sqlalchemy import Table

from queuekit_sql.schema.ddl import Catalog, Ddl
from queuekit_sql.session import Session


@dataclass(frozen=True)
class Migration:
    number: int
    tables: tuple[str, ...]
    """The tables to create, or the one table that gets `columns`."""
    columns: tuple[str, ...] = ()

    def apply(self, ddl: Ddl, session: Session) -> None:
        with ddl.changing(session):
            for statement in self.statements(ddl, ddl.catalog(session)):
                ddl.execute(session, statement)

    def statements(self, ddl: Ddl, catalog: Catalog) -> list[str]:
        """What is left to do in a database with this catalog."""
        if not self.columns:
            tables = map(ddl.table, self.tables)
            return [statement for table in tables for statement in ddl.create(table, catalog)]
        if (table := self.altered(ddl, catalog)) is None:
            return []
        return ddl.add_columns(table, [n for n in self.columns if n not in catalog[table.name]])

    def altered(self, ddl: Ddl, catalog: Catalog) -> Table | None:
        """The existing table to which it has yet to add a column, if there is one."""
        table = ddl.table(self.tables[0])
        is_lacking = table.name in catalog and not catalog[table.name].issuperset(self.columns)
        return table if is_lacking else None


MIGRATIONS = (
    # Format 1
    Migration(1, ("jobs", "holders", "groups", "records")),
    # Format 2. A producer locks `holders` and then `jobs`, so no transaction here alters both.
    Migration(2, ("signals", "cancellations", "results", "history")),
    Migration(3, ("holders",), ("blocker",)),
    Migration(4, ("jobs",), ("cancelled", "wait", "takes_key", "signal_count", "signal_weight")),
)
