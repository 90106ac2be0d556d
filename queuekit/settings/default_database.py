"""The database that is used when `DATABASE_URL` is not set."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from queuekit.errors import ConfigError
from queuekit.settings import project

log = logging.getLogger("queuekit")

_FILE = "queuekit.db"
_DJANGO_OPTIONS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "service", "passfile")


def from_django() -> str | None:
    if "django" not in sys.modules:
        return None
    settings = import_module("django.conf").settings
    if not (settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE")):
        return None
    database = settings.DATABASES.get("default", {})
    if str(database.get("NAME")).startswith("file:memorydb_"):
        return _beside_test_database()
    return django_url(database)


@cache
def _beside_test_database() -> str:
    """Django's tests put SQLite in memory, where the backend cannot share it."""
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix="queuekit-test-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == owner else None)
    return local_file(Path(folder))


def django_url(database: dict[str, Any]) -> str | None:
    engine, name = database.get("ENGINE", ""), str(database.get("NAME") or "")
    options = database.get("OPTIONS", {})
    if "sqlite" in engine or "spatialite" in engine:
        return f"sqlite:///{name if 'memory' in name else Path(name).resolve()}"
    if "postg" not in engine and "mysql" not in engine:
        return None
    query = {key: options[key] for key in _DJANGO_OPTIONS if key in options}
    if isinstance(ssl := options.get("ssl"), dict):
        query |= {f"ssl_{key}": value for key, value in ssl.items()}
    host, port = database.get("HOST") or "", database.get("PORT") or ""
    if host.startswith("/"):
        query |= {"host": host, "port": port} if "postg" in engine else {"unix_socket": host}
        host = port = ""
    login = ":".join(quote(database.get(key) or "", safe="") for key in ("USER", "PASSWORD"))
    place = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    scheme = "postgresql" if "postg" in engine else "mysql"
    return f"{scheme}://{login}@{place}/{name}?{urlencode(query)}".removesuffix("?")


def local_file(root: Path) -> str:
    return f"sqlite:///{root / _FILE}"


def announce_file(root: Path, values: Mapping[str, str]) -> None:
    lines = [f"DATABASE_URL is not set, so jobs are kept in {root / _FILE}"]
    if ("REDIS_URL" in values or "REDIS_HOST" in values) and "QUEUE_CONNECTION" not in values:
        lines.append("To keep them in Redis, also set QUEUE_CONNECTION=redis.")
    if not project.is_marked(root) and (sign := _sign_of_project_above(root)):
        lines.append(
            f"{sign.parent} has a {sign.name}. If that folder is your project, run this there, or "
            "give it a .env or a pyproject.toml, which marks it as the root."
        )
    _warn_once(*lines)


def _sign_of_project_above(root: Path) -> Path | None:
    signs = (folder / name for folder in root.parents for name in ("manage.py", _FILE))
    return next(filter(os.path.isfile, signs), None)


@cache
def _warn_once(*lines: str) -> None:
    """Each call of `configure` makes the connections open again."""
    for line in lines:
        log.warning(line)


def refuse_file_beside_server() -> None:
    """In a container, jobs in a file that nobody chose would vanish with it."""
    if engines := sys.modules.get("sqlalchemy.engine.base"):
        for engine in gc.get_objects():
            if type(engine) is engines.Engine:
                refuse_file_beside(engine)


def refuse_file_beside(engine: Any) -> None:
    if engine.name != "sqlite" and not engine.get_execution_options().get("queuekit"):
        raise ConfigError(
            f"DATABASE_URL is not set, and this program uses a {engine.name} server, so queuekit "
            "will not keep its jobs in a local file. Set DATABASE_URL, or call "
            "queuekit.configure(engine=...)."
        )
