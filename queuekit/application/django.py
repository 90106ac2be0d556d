"""Recognises a Django project and sets it up."""

import os
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from queuekit.application import importing
from queuekit.application.importing import Module
from queuekit.application.search import is_skipped
from queuekit.errors import ConfigError
from queuekit.settings.connections import configuration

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
    is_project = (root / "pyproject.toml").is_file() or (root / ".env").is_file()
    return below[0] if len(below) == 1 and is_project else None
