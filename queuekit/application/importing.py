"""Imports the user's modules, and explains a failure in one line."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from queuekit.application.files import read, short, text
from queuekit.errors import ConfigError, QueueError, without_password

_OWN = Path(__file__).parents[1]
_real_folder = cache(os.path.realpath)


class Module(NamedTuple):
    name: str
    file: Path | None = None
    home: Path | None = None
    """A folder to put first on `sys.path`."""
    folders: tuple[Path, ...] = ()
    """Other folders that it needs.

    They go last on `sys.path`, so that they hide no other module.
    """


def add_to_path(folders: Iterable[Path], *, first: bool) -> None:
    wanted = dict.fromkeys(str(folder) for folder in folders if folder.is_dir())
    if missing := [folder for folder in wanted if folder not in sys.path]:
        at = 0 if first else len(sys.path)
        sys.path[at:at] = missing


def file_of(module: object) -> str:
    """Return the real path of a loaded module's file, or "". This does not load a lazy module."""
    if not issubclass(type(module), ModuleType):
        return ""
    file = object.__getattribute__(module, "__dict__").get("__file__")
    if not isinstance(file, str):
        return ""
    folder, name = os.path.split(file)
    return f"{text(_real_folder(os.path.abspath(folder)))}/{name}"


def loaded_files() -> set[str]:
    return set(map(file_of, list(sys.modules.values())))


def import_one(module: Module, root: Path) -> None:
    add_to_path(filter(None, [module.home]), first=True)
    add_to_path(module.folders, first=False)
    with explained(module.name, root):
        origin = file_of(import_module(module.name)) or "part of Python"
    if not module.file or origin == text(module.file):
        return
    is_installed_copy = "site-packages" in origin and read(origin) == read(module.file)
    if not is_installed_copy:
        raise ConfigError(
            f"Cannot import {short(module.file, root)}: the name {module.name} is taken by "
            f"{short(origin, root)}. Rename the file, or choose the modules with --import."
        )


@contextmanager
def explained(
    name: str, root: Path, other_way: str = "choose the modules with --import or QUEUE_IMPORTS"
) -> Iterator[None]:
    """Turn any error in this block into a `ConfigError` that explains the failed import."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ConfigError(_explain(name, error, root, other_way)) from error


def _explain(name: str, error: BaseException, root: Path, other_way: str) -> str:
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing and f"{name}.".startswith(f"{missing}."):
        return (
            f"Cannot import {name}: there is no module {missing!r} in {root} or among the "
            "installed packages. Check the name, and run queuekit in the project's folder."
        )
    reason = str(error.msg if isinstance(error, SyntaxError) else error)
    reason = " ".join(without_password(word) if "//" in word else word for word in reason.split())
    problem = f"{type(error).__name__}: {reason[:500]}".rstrip(":. ")
    if isinstance(error, QueueError):
        return f"Cannot import {name}{_place(error, root)}: {reason}"
    if isinstance(error, SystemExit):
        remedy = 'Put what it runs as a script under `if __name__ == "__main__":`'
    elif missing:
        remedy = "Install that package or correct the import"
    else:
        remedy = "Correct that"
    return f"Cannot import {name}{_place(error, root)}: {problem}. {remedy}, or {other_way}."


def _place(error: BaseException, root: Path) -> str:
    """Return where an error arose: in the project's code if possible, and never in queuekit's."""
    places = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    places = [
        (file, line)
        for file, line in places
        if not (file.startswith("<") or Path(file).is_relative_to(_OWN))
    ]
    own = [place for place in places if is_own(place[0], root)]
    if not places:
        return ""
    file, line = (own or places)[-1]
    return f" ({short(file, root)}:{line})"


def is_own(file: str, root: Path | str) -> bool:
    """Whether the file is part of the project, and not of queuekit or of a library."""
    is_library = "site-packages" in file or text(file).startswith(f"{text(_OWN)}/")
    return text(file).startswith(f"{text(root)}/") and not is_library
