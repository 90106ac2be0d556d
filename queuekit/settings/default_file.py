"""The SQLite file that is used when no database is configured."""

import gc
import logging
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from queuekit.errors import ConfigError
from queuekit.settings import project

log = logging.getLogger("queuekit")

_FILE = "queuekit.db"


def url(root: Path) -> str:
    return f"sqlite:///{root / _FILE}"


def announce(root: Path, values: Mapping[str, str]) -> None:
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
    """Log these lines only once, although each call of `configure` opens the connections again."""
    for line in lines:
        log.warning(line)


def refuse_beside_server() -> None:
    """Raise if the program has a SQLAlchemy engine for a database server.

    The default file is then probably a mistake, and in a container its jobs would vanish.
    """
    if engines := sys.modules.get("sqlalchemy.engine.base"):
        for engine in gc.get_objects():
            if type(engine) is engines.Engine:
                refuse_beside(engine)


def refuse_beside(engine: Any) -> None:
    if engine.name != "sqlite" and not engine.get_execution_options().get("queuekit"):
        raise ConfigError(
            f"DATABASE_URL is not set, and this program uses a {engine.name} server, so queuekit "
            "will not keep its jobs in a local file. Set DATABASE_URL, or call "
            "queuekit.configure(engine=...)."
        )
