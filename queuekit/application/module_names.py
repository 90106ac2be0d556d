"""Chooses the name by which to import a file, which is the first part of its jobs' names.

`src/users/jobs.py` can be `src.users.jobs` or `users.jobs`, depending on `sys.path`. The project's
own imports show which one the application uses.
"""

import copy
import os
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from queuekit.application import files
from queuekit.application.graph import Graph
from queuekit.application.importing import Module, file_of, is_own
from queuekit.execution import observers
from queuekit.jobs.handler import handlers
from queuekit.settings.project import import_name


class Option(NamedTuple):
    """One name that a file can have. Options sort by how strongly the project points to them."""

    is_imported: bool
    """Whether the project imports the file by this name."""
    has_imported_package: bool
    """Whether the project imports anything from the same top-level package."""
    suits_relative_imports: bool
    is_installed: bool
    """Whether Python finds its top-level package already, as after `pip install -e`."""
    is_default: bool
    """Whether the project's layout alone suggests it."""
    has_imported_neighbour: bool
    """Whether the project imports anything by a name that starts in the same folder."""
    base: str
    """The folder that must be on `sys.path`. Where all else is equal, the deepest wins."""
    name: str


class Names:
    """The names of a project's files."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._options: dict[str, list[Option]] = {}
        self._is_base = cache(self._starts_imports)
        self._has_package = cache(graph.starts_in)

    def options(self, file: str) -> list[Option]:
        """Return a file's possible names. They are cached, because imports change `sys.path`."""
        if file not in self._options:
            default = files.text(import_name(Path(file), Path(f"{self._graph.root}/"))[0])
            path = files.stem(file)
            bases = [default, *filter(self._is_inside, map(files.text, Path(path).parents))]
            names = {base: path.removeprefix(f"{base}/").replace("/", ".") for base in bases}
            self._options[file] = [
                self._option(file, base, name, base == default)
                for base, name in names.items()
                if base == default or all(map(str.isidentifier, name.split(".")))
            ]
        return self._options[file]

    def module(self, file: str) -> Module:
        """Choose a file's name. One under which it or its package is already loaded always wins."""
        options = self.options(file)
        best = max(options, key=lambda each: (_depth_loaded(each), each))
        needed = (each for each in options if each is best or each.has_imported_neighbour)
        folders = tuple(Path(f"{each.base}/") for each in needed)
        home = Path(f"{best.base}/") if best.is_default else None
        return Module(best.name, Path(file), home, folders)

    def _option(self, file: str, base: str, name: str, is_default: bool) -> Option:
        top = name.partition(".")[0]
        has_package = self._has_package(base, top)
        is_imported = has_package and any(name == used for _, used in self._graph.imports_of(file))
        packages = self._graph.relative_bases - {self._graph.root}
        suits = packages.isdisjoint([base, *map(files.text, Path(base).parents)])
        is_found = self._graph.on_path(top) == f"{base}/{top}/__init__.py"
        evidence = is_imported, has_package, suits, is_found and not files.is_package(base)
        return Option(*evidence, is_default, self._is_base(base), base, name)

    def _starts_imports(self, base: str) -> bool:
        tops = (name.removesuffix(".py") for name in os.listdir(f"{base}/"))
        return any(self._has_package(base, top) for top in tops)

    def _is_inside(self, folder: str) -> bool:
        return f"{folder}/".startswith(f"{self._graph.root}/")

    def add_aliases(self) -> None:
        """Let each job also run under the other names that a producer can have given it.

        Two programs of one project can import a file by different names. An alias is a second key
        in `handlers`, so the file is still imported only once. It has no schedule of its own.
        """
        options = (each for options in self._options.values() for each in options)
        defaults = Counter(each.name for each in options if each.is_default)
        for name, handler in list(handlers.items()):
            module, _, function = name.rpartition(".")
            # A name that was given with `name=` is the same everywhere. Django names its own tasks.
            if module == handler.function.__module__ and name not in observers:
                for other in self._other_names(file_of(sys.modules.get(module)), defaults):
                    if (alias := f"{other}.{function}") not in handlers:
                        handlers[alias] = copy.copy(handler)
                        handlers[alias].spec = replace(handler.spec, cron="", every=0)

    def _other_names(self, file: str, defaults: Counter[str]) -> Iterator[str]:
        """Yield a file's aliases.

        A name that another file could have is left out, so that the wrong code never runs.
        """
        if is_own(file, self._graph.root):
            yield files.short(files.stem(file), self._graph.root).replace("/", ".")
        for each in self._options.get(file, ()):
            if each.is_default:
                yield from [each.name] if defaults[each.name] == 1 else []
            elif each.has_imported_neighbour or _is_top_level(each, file):
                yield from [each.name] if self._graph.count_files_named(each.name) == 1 else []


def _depth_loaded(option: Option) -> int:
    """Return the length of the longest part of the file's path that is loaded under this name."""
    name = option.name
    while name:
        path = f"{option.base}/{name.replace('.', '/')}"
        if files.stem(file_of(sys.modules.get(name))) == path:
            return len(path)
        name = name.rpartition(".")[0]
    return 0


def _is_top_level(option: Option, file: str) -> bool:
    """Whether the name starts with an outermost package, or is that of a script."""
    if files.is_package(option.base):
        return False
    top = f"{option.base}/{option.name.partition('.')[0]}"
    is_script = f"{top}.py" == file and (b"__main__" in files.read(file) or top.endswith("/main"))
    return is_script or files.is_package(top)
