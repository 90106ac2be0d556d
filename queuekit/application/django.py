"""Recognises a Django project and sets it up."""

import logging
import os
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from queuekit.application import importing, manage_script
from queuekit.application.manage_script import KEY
from queuekit.errors import ConfigError
from queuekit.settings.connections import configuration


def read_settings(root: Path, warn: Callable[[str], None], *, may_refuse: bool) -> str | None:
    """Load the settings that `python manage.py shell` has, without the apps.

    Returns their module's name, or None if this is not a Django project.
    """
    given = os.environ.get(KEY, "").strip("\"' \r") or configuration().values.get(KEY)
    script = manage_script.find(root, given, may_refuse=may_refuse)
    if not (given or script):
        return None
    if not find_spec("django"):
        raise ConfigError(
            f"This project has Django settings, in {given or script}, and Django is not "
            "installed. Run queuekit in the project's own environment."
        )
    if given:
        os.environ[KEY] = given
    with manage_script.as_shell():
        if script and not _settings():
            manage_script.run(script, root)
        name = os.environ.get(KEY) or ("manage.py" if _settings() else None)
        if given and name != given:
            warn(f"{KEY} is {given}, but manage.py replaces it with {name}, so that is used.")
        if name:
            with importing.explained(name, root):
                import_module("django.conf").settings.DATABASES  # noqa: B018 (loaded on first use)
    return name


def set_up(settings: str, root: Path) -> None:
    with manage_script.as_shell(), importing.explained(f"the Django apps of {settings}", root):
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
    """Import the `tasks` module of each installed app that uses Django's Tasks."""
    if not _task_backends():
        return
    for app in import_module("django.apps").apps.get_app_configs():
        for name in ("tasks.py", "tasks/__init__.py"):
            file = Path(app.path, name)
            if file.is_file() and b"django.tasks" in file.read_bytes():
                with importing.explained(f"{app.name}.tasks", configuration().root):
                    import_module(f"{app.name}.tasks")


def adopt_tasks(modules: Iterable[str]) -> None:
    """Register the modules' Django tasks as jobs, even those defined for another backend.

    `.using(backend=...)` can still send them to queuekit.
    """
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
    """Return the backends in Django's `TASKS` that are queuekit's."""
    settings = _settings()
    if not (settings and settings.is_overridden("TASKS") and find_spec("django.tasks")):
        return []
    with importing.explained("the backends in Django's TASKS", configuration().root):
        backends = import_module("django.tasks").task_backends.all()
    return [each for each in backends if hasattr(each, "job_options")]
