"""The SQLite, PostgreSQL, MySQL and MariaDB backend of queuekit."""

from queuekit_sql.backend import SqlBackend

__all__ = ["SqlBackend"]
