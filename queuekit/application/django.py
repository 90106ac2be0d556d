"""Recognises a Django project and sets it up."""

import logging
import os
import re
import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from queuekit.application import importing
from queuekit.application.importing import Module
from queuekit.application.search import is_skipped
from queuekit.errors import ConfigError
from queuekit.settings.connections import configuration
from queuekit.settings.project import is_marked

_KEY = "DJANGO_SETTINGS_MODULE"
_NAMED = re.compile(_KEY + r"""["']\s*(?:,|\]\s*=)\s*["']([\w.]+)["']""")


def find(root: Path) -> Module | None:
    """The settings module, if this is a Django project."""
    script = _manage_script(root)
    name = os.environ.get(_KEY, "").strip("\"' \r") or configuration().values.get(_KEY)
    if not name and script and (match := _NAMED.search(script.read_text("utf-8", "replace"))):
        name = match[1]
    return Module(name, folder=script.parent if script else None) if name else None


def read_settings(root: Path) -> str | None:
    """Load the settings alone, without the apps, and return their module's name."""
    if not (module := find(root)):
        return None
    if not find_spec("django"):
        raise ConfigError(
            f"This project has the Django settings {module.name}, and Django is not installed. "
            "Run queuekit in the project's own environment."
        )
    os.environ[_KEY] = module.name
    importing.add_to_path([module.folder or root])
    with importing.explained(module.name, root):
        import_module("django.conf").settings.DATABASES  # noqa: B018 (they load on first use)
    return module.name


def set_up(root: Path) -> None:
    if name := read_settings(root):
        with importing.explained(f"the Django apps of {name}", root):
            import_module("django").setup()


def leave_logging_to_root() -> None:
    """A runner gives the root logger a handler if it has none, and Django's lines reach that.

    Django's defaults would print them a second time under DEBUG, and whatever `--quiet` says.
    """
    settings = _settings()
    if not settings or logging.root.handlers:
        return
    by_default = settings.LOGGING_CONFIG == "logging.config.dictConfig"
    if by_default and "django" not in (settings.LOGGING or {}).get("loggers", ()):
        logger = logging.getLogger("django")
        logger.setLevel(logging.NOTSET)
        logger.handlers = [each for each in logger.handlers if each.name != "console"]


def import_apps_tasks() -> None:
    """The `tasks` module of each installed app that uses Django's Tasks, wherever it lies."""
    if not _task_backends():
        return
    for app in import_module("django.apps").apps.get_app_configs():
        for name in ("tasks.py", "tasks/__init__.py"):
            file = Path(app.path, name)
            if file.is_file() and b"django.tasks" in file.read_bytes():
                with importing.explained(f"{app.name}.tasks", configuration().root):
                    import_module(f"{app.name}.tasks")


def adopt_tasks(modules: Iterable[str]) -> None:
    """A task that is defined for another backend may come here by `.using(backend=...)`."""
    if backends := _task_backends():
        kind = import_module("django.tasks").Task
        for module in modules:
            for value in list(vars(sys.modules[module]).values()):
                if issubclass(type(value), kind):
                    backends[0].adopt(value)


def _settings() -> Any:
    conf = sys.modules.get("django.conf")
    return conf.settings if conf and conf.settings.configured else None


def _task_backends() -> list[Any]:
    """Those of queuekit."""
    settings = _settings()
    if not (settings and settings.is_overridden("TASKS") and find_spec("django.tasks")):
        return []
    with importing.explained("the backends in Django's TASKS", configuration().root):
        backends = import_module("django.tasks").task_backends.all()
    return [each for each in backends if hasattr(each, "job_options")]


def _manage_script(root: Path) -> Path | None:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if folder.is_relative_to(root) and (folder / "manage.py").is_file():
            return folder / "manage.py"
    below = [
        script
        for pattern in ("*/manage.py", "src/*/manage.py")
        for script in root.glob(pattern)
        if not is_skipped(script.parent)
    ]
    # A folder that is no project, such as a home folder, may hold somebody else's.
    return below[0] if len(below) == 1 and is_marked(root) else None
