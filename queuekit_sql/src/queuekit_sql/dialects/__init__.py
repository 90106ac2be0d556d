"""One module for each database, imported only if it is used."""

from queuekit_sql.dialects.base import Dialect, Fault

__all__ = ["Dialect", "Fault", "load"]


def load(name: str, prefix: str) -> Dialect:
    if name == "postgresql":
        from queuekit_sql.dialects.postgres import Postgres

        return Postgres(prefix)
    if name == "mysql":
        from queuekit_sql.dialects.mysql import MySQL

        return MySQL(prefix)
    from queuekit_sql.dialects.sqlite import SQLite

    return SQLite(prefix)
