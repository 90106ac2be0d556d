"""Makes a `Database` from the settings or from the caller's engine, without connecting to it."""

from pathlib import Path

from sqlalchemy import Engine
from sqlalchemy.exc import ArgumentError

from queuekit.contracts import ConnectionSettings
from queuekit.errors import ConfigError
from queuekit_sql import dialects, urls
from queuekit_sql.database import Database
from queuekit_sql.options import BadOption


def open_database(settings: ConnectionSettings) -> Database:
    timeout = settings.number("DATABASE_TIMEOUT", 10, 0.1)
    engine = settings.clients.get("engine")
    if engine is None:
        url = urls.read(settings)
    elif not isinstance(engine, Engine):
        raise ConfigError(f"configure(engine=...) takes an Engine, not {type(engine).__name__}.")
    elif problem := urls.unfit(engine.url):
        raise ConfigError(f"The URL of the engine given to configure() {problem}.")
    else:
        url = urls.with_own_driver(engine.url, Path.cwd())
    # A settlement that waits for a frozen client's lock keeps its own jobs locked, so their renewal
    # waits too. It must give way long before their leases end.
    lock_wait = min(timeout / 2, settings.lease / 6)
    dialect = dialects.load(urls.family(url), settings.prefix, lock_wait)
    if engine is not None:
        return Database(engine, dialect, urls.describe(url), timeout, owned=False)
    urls.require_driver(url)
    try:
        engine = dialect.engine(url, timeout)
    except (ArgumentError, ValueError) as error:
        rule = f"has an option with a wrong value: {str(error).rstrip('.')}"
        raise urls.refusal(settings, BadOption(rule)) from None
    return Database(engine, dialect, urls.describe(urls.completed(url)), timeout, owned=True)
