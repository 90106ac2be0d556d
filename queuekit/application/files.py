"""Lists and reads a project's source files.

Paths are plain strings here and in the import graph, because `Path` is slow on thousands of files.
They have forward slashes on every system, and none at the end.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_NEVER = {"tests", "test", "node_modules", "site-packages", "dist-packages"}
_UNLESS_A_PACKAGE = {"build", "dist", "_build", "htmlcov"}
_SYSTEM = {"/proc", "/sys", "/dev", "/usr", "/var", "/lib", "/etc"}
_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_SOURCE = re.compile(r"(?!test_|conftest\.|tests?\.)[^.]+(?<!_test)\.py|gunicorn\..+\.py")


def text(path: Path | str) -> str:
    """Return a path as such a string. The root of the file system becomes the empty string."""
    return str(path).replace(os.sep, "/").rstrip("/")


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def sources(root: Path) -> Iterator[str]:
    """Yield the Python files, apart from tests, virtual environments and build output."""
    for folder, folders, files in os.walk(root):
        is_clone = "queuekit" in folders and "queuekit_sql" in folders
        if folder != str(root) and (is_clone or not _ENVIRONMENT.isdisjoint([*folders, *files])):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not is_skipped(os.path.join(folder, name)))
        start = text(folder)
        yield from (f"{start}/{name}" for name in sorted(files) if _SOURCE.fullmatch(name))


def is_skipped(folder: Path | str) -> bool:
    name = os.path.basename(folder)
    if name in _UNLESS_A_PACKAGE:
        return not is_package(folder)
    return "." in name or name in _NEVER or name == "__pycache__" or folder in _SYSTEM


def is_package(folder: Path | str) -> bool:
    return os.path.isfile(f"{folder}/__init__.py")


def read(file: Path | str) -> bytes:
    """Return a file's bytes. One that cannot be read, such as a broken link, counts as empty."""
    with suppress(OSError), open(file, "rb", buffering=0) as stream:
        return stream.read()
    return b""


def stem(file: str) -> str:
    """Return the path without `.py` or `/__init__.py`, which is how a module's name maps to it."""
    return file.removesuffix(".py").removesuffix("/__init__")


def short(file: Path | str, root: Path | str) -> str:
    """The path from the project root, for messages."""
    return text(file).removeprefix(f"{text(root)}/")
