"""Django's default database, as the URL to use when `DATABASE_URL` is not set."""

import atexit
import json
import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from queuekit.settings import default_file

_VENDORS = {"postg": "postgresql", "mysql": "mysql", "sqlite": "sqlite", "spatialite": "sqlite"}


def _default() -> dict[str, Any]:
    if "django" not in sys.modules:
        return {}
    settings = import_module("django.conf").settings
    if not (settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE")):
        return {}
    return settings.DATABASES.get("default", {})  # type: ignore[no-any-return]


def with_options(given: str) -> str:
    """`DATABASE_URL`, with Django's URL attached if the settings add `OPTIONS`.

    Projects build `DATABASES` from that variable and then add a role or TLS. The backend applies
    those options if both URLs name the same server, database and user.
    """
    if given.lower().startswith(("sqlite", "spatialite")) or "django_url=" in given:
        return given
    database = _default() | {"PASSWORD": "unused"}
    if not (database.get("OPTIONS") and (own := url_of(database))):
        return given
    return f"{given}{'&' if '?' in given else '?'}{urlencode({'django_url': own})}"


def url() -> str | None:
    if not (database := _default()):
        return None
    if str(database.get("NAME")).startswith("file:memorydb_"):
        return _temporary_file_url()
    return url_of(database)


@cache
def _temporary_file_url() -> str:
    """Return the URL of a temporary file, to use when Django's tests put SQLite in memory.

    The backend cannot share an in-memory database.
    """
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix="queuekit-test-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == owner else None)
    return default_file.url(Path(folder))


def url_of(database: dict[str, Any]) -> str | None:
    """Turn an entry of `DATABASES` into a URL, or None if it is for an unsupported database.

    The URL has all of `OPTIONS`. The backend translates them, and refuses what it cannot use.
    """
    engine, name = database.get("ENGINE", ""), str(database.get("NAME") or "")
    wrapper = _wrapper(engine)
    by_name = next((vendor for word, vendor in _VENDORS.items() if word in engine), None)
    vendor = getattr(wrapper, "vendor", by_name)
    if vendor == "sqlite":
        if name.startswith("file:"):
            return f"sqlite:///{name}{'&' if '?' in name else '?'}uri=true"
        return f"sqlite:///{name if name == ':memory:' else Path(name).resolve()}"
    if vendor not in ("postgresql", "mysql"):
        return None

    keys = ("user", "password", "host", "port")
    parts = {key: database[key.upper()] for key in keys if database.get(key.upper())}
    options = dict(database.get("OPTIONS") or {})
    if vendor == "postgresql":  # On PostgreSQL these settings win over OPTIONS, unlike on MySQL.
        options = {key: value for key, value in options.items() if key not in parts}
    elif "connector" not in engine and _has_mysqlclient():
        options["client"] = "mysqlclient"
    if callable(parts.get("password")):
        options["password"] = parts.pop("password")
    elif "password" not in parts | options and _logs_in_by_itself(wrapper, database):
        options[f"ENGINE={engine}"] = "logs in by itself"
    query = _as_text(options)
    query |= {"options_from": "django"} if query else {}

    user, password, host, port = (str(parts.get(key, "")) for key in keys)
    if vendor == "mysql" and host.startswith("/"):
        query, host = {"unix_socket": host} | query, ""
    elif "/" in host or "," in host:
        query, host, port = query | {"host": host, "port": port}, "", ""
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    place = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    return f"{vendor}://{login}@{place}/{quote(name, safe='')}?{urlencode(query)}".removesuffix("?")


def _wrapper(engine: str) -> Any:
    """Return a third-party engine's `DatabaseWrapper`, which tells what database it is for."""
    if engine.startswith("django."):
        return None
    try:
        return import_module(f"{engine}.base").DatabaseWrapper
    except Exception:  # Django reports this when it loads the backend.
        return None


def _logs_in_by_itself(wrapper: Any, database: dict[str, Any]) -> bool:
    """Whether a backend adds a password that the settings lack, as those with login tokens do."""
    if not hasattr(wrapper, "get_connection_params"):
        return False
    # The backend gets a copy with Django's defaults, because it may change its settings.
    settings = {"default": database | {"OPTIONS": dict(database.get("OPTIONS") or {})}}
    try:
        handler = import_module("django.db.utils").ConnectionHandler(settings)
        parameters = wrapper(handler.settings["default"]).get_connection_params()
    except Exception:  # It may have failed to fetch a token.
        return True
    return bool(parameters.get("password") or parameters.get("passwd"))


def _has_mysqlclient() -> bool:
    """Whether Django's driver is mysqlclient, and not PyMySQL under its name."""
    module = sys.modules.get("MySQLdb")
    return module.__name__ == "MySQLdb" if module else find_spec("MySQLdb") is not None


def _as_text(options: dict[str, Any]) -> dict[str, str]:
    """Convert options to text. One that has no text form gets its type added to its name."""
    query = {}
    for name, value in options.items():
        if isinstance(value, str | int | float | os.PathLike):
            query[name] = str(value)
        elif isinstance(value, list | tuple):
            query[name] = ",".join(map(str, value))
        elif name == "ssl" and isinstance(value, dict):
            query[name] = json.dumps(value, default=str)
        elif value is not None:
            query[f"{name} ({type(value).__name__})"] = "object"
    return query
