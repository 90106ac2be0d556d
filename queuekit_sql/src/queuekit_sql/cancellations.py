"""The list of the cancelled jobs that have a lease, which spares a survey from reading all leases.

The job's own row is what counts. An entry may outlast the lease, and goes when the job does.
"""

from collections.abc import Iterable

from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session


class Cancellations:
    """Jobs are given by queue and id, and are locked by the caller."""

    def __init__(self, dialect: Dialect) -> None:
        table = dialect.tables.cancellations
        self._dialect = dialect
        self._insert = Bulk(dialect, table)
        delete = table.delete().where(dialect.keyed(table, table.c.id, "ids"))
        self._delete = dialect.compile(dialect.by_id(delete, table))

    def add(self, session: Session, jobs: Iterable[tuple[str, str]]) -> None:
        self._insert.rows(session, ("queue", "id"), list(jobs))

    def drop(self, session: Session, jobs: Iterable[tuple[str, str]]) -> None:
        for params in self._dialect.by_queue(jobs):
            session.count(self._delete, params)
