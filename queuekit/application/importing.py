"""Imports the user's modules, and explains a failure in one line."""

import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import NamedTuple

from queuekit.errors import ConfigError, QueueError, without_password
from queuekit.settings.project import import_name

_OWN = Path(__file__).parents[1]


class Module(NamedTuple):
    name: str
    file: Path | None = None
    folder: Path | None = None
    """What must be on `sys.path`."""

    @classmethod
    def at(cls, file: Path, root: Path) -> "Module":
        folder, name = import_name(file, root)
        return cls(name, file, folder)


def add_to_path(folders: Iterable[Path]) -> None:
    wanted = dict.fromkeys(str(folder) for folder in folders if folder.is_dir())
    sys.path[:0] = [folder for folder in wanted if folder not in sys.path]
    invalidate_caches()


def import_all(modules: Sequence[Module], root: Path) -> None:
    add_to_path(module.folder for module in modules if module.folder)
    for module in modules:
        with explained(module.name, root):
            loaded = import_module(module.name)
        origin = getattr(loaded, "__file__", None) or "part of Python"
        if module.file and Path(origin).resolve() != module.file.resolve():
            raise ConfigError(
                f"Cannot import {_short(module.file, root)}: the name {module.name} is taken by "
                f"{_short(origin, root)}. Rename the file, or choose the modules with --import."
            )


@contextmanager
def explained(name: str, root: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ConfigError(_explain(name, error, root)) from error


def _explain(name: str, error: BaseException, root: Path) -> str:
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing and f"{name}.".startswith(f"{missing}."):
        return (
            f"Cannot import {name}: there is no module {missing!r} in {root} or among the "
            "installed packages. Check the name, and run queuekit in the project's folder."
        )
    text = str(error.msg if isinstance(error, SyntaxError) else error)
    text = " ".join(without_password(word) if "//" in word else word for word in text.split())
    problem = f"{type(error).__name__}: {text[:500]}".rstrip(":. ")
    if isinstance(error, QueueError):
        return f"Cannot import {name}{_place(error, root)}: {text}"
    if isinstance(error, SystemExit):
        remedy = 'Put what it runs as a script under `if __name__ == "__main__":`'
    elif missing:
        remedy = "Install that package or correct the import"
    else:
        remedy = "Correct that"
    return (
        f"Cannot import {name}{_place(error, root)}: {problem}. "
        f"{remedy}, or choose the modules with --import or QUEUE_IMPORTS."
    )


def _place(error: BaseException, root: Path) -> str:
    """The innermost line of the user's own code, else of any code but queuekit's."""
    places = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    places = [
        (file, line)
        for file, line in places
        if not (file.startswith("<") or Path(file).is_relative_to(_OWN))
    ]
    own = [p for p in places if Path(p[0]).is_relative_to(root) and "site-packages" not in p[0]]
    if not places:
        return ""
    file, line = (own or places)[-1]
    return f" ({_short(file, root)}:{line})"


def _short(file: str | Path, root: Path) -> str:
    return str(file).removeprefix(f"{root}/")
