"""One module for each database, imported only if it is used."""

from queuekit_sql.dialects.base import Dialect, Fault

__all__ = ["Dialect", "Fault", "load"]


def load(name: str, prefix: str, lock_wait: float) -> Dialect:
    if name == "postgresql":
        from queuekit_sql.dialects.postgres import Postgres

        return Postgres(prefix, lock_wait)
    if name == "mysql":
        from queuekit_sql.dialects.mysql import MySQL

        return MySQL(prefix, lock_wait)
    from queuekit_sql.dialects.sqlite import SQLite

    return SQLite(prefix, lock_wait)
