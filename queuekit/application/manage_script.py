"""Finds Django's `manage.py`, and runs what it does before it hands over to Django."""

import os
import re
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from queuekit.application import files, importing
from queuekit.errors import ConfigError
from queuekit.settings.project import is_marked

KEY = "DJANGO_SETTINGS_MODULE"

_NAMES_SETTINGS = re.compile(KEY.encode() + rb"""["']\s*(?:,|\]\s*=)\s*["']([\w.]+)["']""")
_IMPORTS_DJANGO = re.compile(rb"(?m)^\s*(?:from|import) +(?:django\.core|configurations)\b")
_HANDS_OVER = re.compile(rb"(?m)^[^#\n]*\b(?:execute_from_command_line|ManagementUtility)\b")
_IMPORTED = re.compile(rb"(?m)^\s*(?:from|import) +(\w[\w.]*)")


class _HandedOver(BaseException):
    """Ends `manage.py` at the point where Django would run the command."""


def find(root: Path, settings: str | None, *, may_refuse: bool) -> Path | None:
    """Find `manage.py`: the nearest from here up to the root, or else the only one just below."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if folder.is_relative_to(root) and _is_django_script(folder / "manage.py"):
            return folder / "manage.py"
    # A folder that is not a project, such as a home folder, may hold unrelated projects.
    if not is_marked(root):
        return None
    below = sorted(
        script
        for pattern in ("*/manage.py", "src/*/manage.py", "*/src/manage.py")
        for script in root.glob(pattern)
        if not any(
            map(files.is_skipped, script.parents[:2] if "src" in pattern else [script.parent])
        )
        if _is_django_script(script)
    )
    if len(below) > 1 and settings:
        below = [each for each in below if _module_files(each.parent, settings)]
    elif len(below) > 1 and may_refuse:
        listed = " or ".join(files.short(each, root) for each in below)
        raise ConfigError(
            f"Cannot tell whether the application is that of {listed}. "
            f"Set {KEY} to its settings, or run this in its folder."
        )
    return below[0] if len(below) == 1 else None


def run(script: Path, root: Path) -> None:
    """Let the script change the environment and `sys.path`, and stop it before any command."""
    importing.add_to_path([script.parent], first=True)
    if not _hands_over(script):  # Nothing would stop it, so only its choice of settings is read.
        if named := _NAMES_SETTINGS.search(files.read(script)):
            os.environ.setdefault(KEY, named[1].decode())
        return

    def stop(_: object) -> NoReturn:
        raise _HandedOver

    utility = import_module("django.core.management").ManagementUtility
    execute, utility.execute = utility.execute, stop
    try:
        with importing.explained(files.short(script, root), root), suppress(_HandedOver):
            runpy.run_path(str(script), run_name="__main__")
    finally:
        utility.execute = execute


@contextmanager
def as_shell() -> Iterator[None]:
    """Set `sys.argv` as for `manage.py shell`, since settings often look there for `test`."""
    own, sys.argv = sys.argv, ["manage.py", "shell"]
    try:
        yield
    finally:
        sys.argv = own


def _is_django_script(script: Path) -> bool:
    """Whether it is Django's `manage.py`. A Flask project may have one too, which must not run."""
    return _hands_over(script) or bool(_NAMES_SETTINGS.search(files.read(script)))


def _hands_over(script: Path) -> bool:
    """Whether it calls Django's command line, itself or through a module beside it."""
    source = files.read(script)
    if _calls_django(source):
        return True
    names = (name.decode() for name in _IMPORTED.findall(source))
    beside = (file for name in names for file in _module_files(script.parent, name))
    return any(_calls_django(files.read(file)) for file in beside)


def _calls_django(source: bytes) -> bool:
    return bool(_HANDS_OVER.search(source) and _IMPORTS_DJANGO.search(source))


def _module_files(folder: Path, name: str) -> list[Path]:
    path = folder.joinpath(*name.split("."))
    return [file for file in (Path(f"{path}.py"), path / "__init__.py") if file.is_file()]
