"""Finds the project's modules that use queuekit, by reading them and never by running them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from queuekit.application.importing import Module
from queuekit.application.reading import Exports, Reading

_NEVER = {"tests", "test", "node_modules", "site-packages", "dist-packages"}
_UNLESS_A_PACKAGE = {"build", "dist", "_build", "htmlcov"}
_SYSTEM = {"/proc", "/sys", "/dev", "/usr", "/var", "/lib", "/etc"}
_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_SOURCE = re.compile(r"(?!test_|conftest\.|tests?\.)[^.]+(?<!_test)\.py")
_DJANGO_TASKS = re.compile(rb"django\.tasks|from django import .*\btasks\b")
_DECORATOR = re.compile(rb"@([\w.]+)")


def search(root: Path, only: str = "") -> list[Reading]:
    """Those that define jobs or hooks or call `configure`, or else do `only` one of these.

    Modules that configure come first, because the others may depend on that.
    """
    exports: Exports = {}
    readings: dict[str, Reading] = {}
    decorated: dict[str, set[bytes]] = {}
    for file in _sources(str(root)):
        data = _read(file)
        if (b"queuekit" in data or _has_django_tasks(data)) and only.encode() in data:
            readings[file] = Reading(Module.at(Path(file), root), data, exports)
        if not only and b"@" in data:
            decorated[file] = {name.rpartition(b".")[2] for name in _DECORATOR.findall(data)}

    # A decorator may come from a module of the project that has it from queuekit.
    passed_on = {name.rpartition(".")[2].encode() for name in exports}
    for file, names in decorated.items():
        if names & passed_on and not (file in readings and "job" in readings[file].uses):
            readings[file] = Reading(Module.at(Path(file), root), _read(file), exports)

    found = [each for each in readings.values() if (only in each.uses if only else each.uses)]
    return sorted(found, key=lambda each: ("configure" not in each.uses, each.module.name))


def is_skipped(folder: Path | str) -> bool:
    name = os.path.basename(folder)
    if name in _UNLESS_A_PACKAGE:
        return not os.path.isfile(os.path.join(folder, "__init__.py"))
    return "." in name or name in _NEVER or name == "__pycache__" or folder in _SYSTEM


def _has_django_tasks(data: bytes) -> bool:
    return b"django" in data and bool(_DJANGO_TASKS.search(data))


def _sources(root: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        is_clone = "queuekit" in folders and "queuekit_sql" in folders
        if folder != root and (is_clone or not _ENVIRONMENT.isdisjoint([*folders, *files])):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not is_skipped(os.path.join(folder, name)))
        yield from (os.path.join(folder, name) for name in sorted(files) if _SOURCE.fullmatch(name))


def _read(file: str) -> bytes:
    with suppress(OSError), open(file, "rb", buffering=0) as stream:
        return stream.read()
    return b""
