"""From `DATABASE_URL`, as applications spell it, to the URL of the driver that queuekit uses."""

from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from queuekit.contracts import ConnectionSettings
from queuekit.errors import ConfigError

_DRIVERS = {
    **dict.fromkeys(("postgresql", "postgres", "postgis", "pgsql"), "postgresql+psycopg"),
    **dict.fromkeys(("mysql", "mysql2", "mariadb"), "mysql+pymysql"),
    **dict.fromkeys(("sqlite", "sqlite3"), "sqlite+pysqlite"),
}
_EXTRAS = {"psycopg": "postgres", "pymysql": "mysql"}
_FOR_OTHER_DRIVERS = (
    "async_fallback",
    "command_timeout",
    "conn_max_age",
    "connection_limit",
    "pgbouncer",
    "prepared_statement_cache_size",
    "schema",
    "statement_cache_size",
)


def read(settings: ConnectionSettings) -> URL:
    text = settings.own("DATABASE_URL")
    if not text:
        raise ConfigError(
            f"Set {settings.key('DATABASE_URL')} to the database that holds the jobs."
        )
    try:
        url = make_url(text)
        if "@" in (url.host or "") + (url.database or "") and not text.lower().startswith("sqlite"):
            raise ValueError
    except (ArgumentError, ValueError):
        raise settings.invalid(
            "DATABASE_URL",
            "must look like postgresql://user:password@host/name, mysql://... or "
            "sqlite:///jobs.db, with special characters in the password percent-encoded",
        ) from None
    if problem := unfit(url):
        raise settings.invalid("DATABASE_URL", problem)
    return with_own_driver(url, settings.root)


def family(url: URL) -> str:
    """`postgresql`, `mysql`, `sqlite`, or nothing."""
    return _DRIVERS.get(url.get_backend_name().lower(), "").partition("+")[0]


def unfit(url: URL) -> str:
    if not family(url):
        return "must be a PostgreSQL, MySQL, MariaDB or SQLite URL"
    if url.port is not None and not 0 < url.port < 65536:
        return "must have a port from 1 to 65535"
    if family(url) == "sqlite":
        if url.host:
            return "must have three slashes before a relative path, or four before an absolute one"
        if ":memory:" in (url.database or ":memory:") or url.query.get("mode") == "memory":
            return "must name a file, because a worker cannot see another process's memory"
    if family(url) == "mysql" and not url.database:
        return "must end with the name of a database"
    return ""


def with_own_driver(url: URL, root: Path) -> URL:
    url = url.set(drivername=_DRIVERS[url.get_backend_name().lower()])
    url = url.difference_update_query(_FOR_OTHER_DRIVERS)
    if family(url) == "sqlite":
        path = url.database or ""
        path = unquote(path.removeprefix("file:")) if "uri" in url.query else path
        return url.set(database=str((root / Path(path).expanduser()).resolve()), query={})
    if family(url) == "postgresql" and isinstance(ssl := url.query.get("ssl"), str):  # asyncpg's
        mode = {"true": "require", "false": "disable"}.get(ssl.lower(), ssl)
        return url.difference_update_query(["ssl"]).update_query_dict({"sslmode": mode})
    return url


def require_driver(url: URL) -> None:
    driver = url.get_driver_name()
    if driver in _EXTRAS and find_spec(driver) is None:
        raise ConfigError(
            f"{describe(url)} needs the driver {driver}. From a clone of queuekit, run: "
            f"pip install . './queuekit_sql[{_EXTRAS[driver]}]'"
        )


def describe(url: URL) -> str:
    """Without its password, or the options that could hold one."""
    plain = URL.create(family(url), url.username, None, url.host, url.port, url.database)
    return unquote(plain.render_as_string())
