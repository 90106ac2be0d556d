"""Tells which of a project's files import which, without running any of them.

Import statements are found by a pattern, because parsing thousands of files would take seconds.
"""

import codecs
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from queuekit.application import files

_STATEMENT = re.compile(
    rb"\n([ \t]*(?:from [ .\w]+? )?import\b *"
    rb"(?:\([^)]*\)|[^\n#;\\]*(?:\\\r?\n[^\n#;\\]*)*))"  # This is the list of names.
)
_DEFINITION = re.compile(rb"\n(?:def|class) ")
_RELATIVE = re.compile(rb"\s*from +(\.+)")
_FROM = re.compile(rb"\s*from +(\w*)")
_PUNCTUATION = bytes.maketrans(b".,()", b"    ")
_LISTED = re.compile(r"([\w.*]+)(?:\s+as\s+\w+)?")


class Statement(NamedTuple):
    origin: str
    names: list[str]
    """What `from ... import` takes from the origin."""
    is_certain: bool
    """Whether it is outside every function, `if` and `try`."""

    @property
    def possible_modules(self) -> list[str]:
        return [self.origin, *(joined(self.origin, name) for name in self.names)]


class Import(NamedTuple):
    file: str
    is_certain: bool


class Graph:
    """The imports among a project's files. Each answer is computed when first asked for."""

    def __init__(self, root: Path) -> None:
        self.root = files.text(root)
        self.imports = cache(self._imports)
        self.base_of = cache(self._base_of)
        self.on_path = cache(_on_path)
        self._imports_by_word = cache(self._imports_ending_in)
        self._parse = cache(_parse)

    @cached_property
    def files(self) -> list[str]:
        return list(files.sources(Path(f"{self.root}/")))

    @cached_property
    def _modules(self) -> dict[str, str]:
        """Each file, by its path without `.py` or `/__init__.py`."""
        return {files.stem(file): file for file in self.files}

    @cached_property
    def _places(self) -> dict[str, list[str]]:
        """For each word, the folders that hold a module or a folder of that name."""
        places: dict[str, list[str]] = defaultdict(list)
        seen = set()
        for path in self._modules:
            while len(path) > len(self.root) and path not in seen:
                seen.add(path)
                path, _, name = path.rpartition("/")
                places[name].append(path)
        if self.root in self._modules:  # The root is itself a package.
            above, _, name = self.root.rpartition("/")
            places[name].append(above)
        return dict(places)

    @cached_property
    def _statements(self) -> dict[str, list[bytes]]:
        return {file: _import_statements(files.read(file)) for file in self.files}

    @cached_property
    def _files_with(self) -> dict[bytes, list[str]]:
        """For each distinct statement, the files that have it."""
        index: dict[bytes, list[str]] = defaultdict(list)
        for file, statements in self._statements.items():
            for statement in statements:
                index[statement].append(file)
        return index

    @cached_property
    def _starting_with(self) -> dict[bytes, list[bytes]]:
        """For each top-level name, the distinct statements that may import from it."""
        index: dict[bytes, list[bytes]] = defaultdict(list)
        for text in self._files_with:
            start = _FROM.match(text)
            for word in start.groups() if start else _words(text):
                index[word].append(text)
        return index

    def statements_with(self, word: str) -> Iterator[tuple[Statement, list[str]]]:
        """Yield each import statement that has this word, and the files that make it."""
        wanted = os.fsencode(word)
        for text, importers in self._files_with.items():
            if wanted in text and wanted in _words(text):
                yield from ((statement, importers) for statement in self._parse(text))

    def _imports(self, file: str) -> list[Import]:
        """The files that this one imports, with the packages that Python runs on the way."""
        found = [Import(package, True) for package in self._packages(file)]
        for text in self._statements.get(file, ()):
            for statement in self._parse(text):
                modules = (self.find(file, name) for name in statement.possible_modules)
                found += (Import(module, statement.is_certain) for module in modules if module)
        return [each for each in found if each.file != file]

    def _packages(self, file: str) -> Iterator[str]:
        folder = files.parent(files.stem(file))
        while len(folder) > len(self.root):
            if (package := f"{folder}/__init__.py") == self._modules.get(folder):
                yield package
            folder = files.parent(folder)

    def importers(self, file: str) -> list[str]:
        """The files that import this one or, if it is a package, that lie inside it."""
        path = files.stem(file)
        inside = self.files if file.endswith("/__init__.py") else ()
        found = [importer for importer, _ in self.imports_of(file)]
        found += (each for each in inside if each.startswith(f"{path}/") and each != file)
        return list(dict.fromkeys(found))

    def imports_of(self, file: str) -> list[tuple[str, str]]:
        """Each other file that imports this one by name, with the name that it uses."""
        return self._imports_by_word(os.path.basename(files.stem(file))).get(file, [])

    def _imports_ending_in(self, word: str) -> dict[str, list[tuple[str, str]]]:
        found = defaultdict(list)
        for statement, importers in self.statements_with(word):
            for name in statement.possible_modules:
                for importer in importers if name.rpartition(".")[2] == word else ():
                    if (file := self.find(importer, name)) and file != importer:
                        found[file].append((importer, name))
        return found

    def reached(self, starts: Iterable[str], *, certainly: bool) -> Iterator[tuple[str, str]]:
        """Yield each file that importing `starts` can run, with the start that leads to it.

        The nearest come first. With `certainly`, imports inside a function, `if` or `try` are left
        out.
        """
        waiting = deque((start, start) for start in starts)
        seen = {start for start, _ in waiting}
        while waiting:
            file, start = waiting.popleft()
            yield file, start
            for each in self.imports(file):
                if each.file not in seen and (each.is_certain or not certainly):
                    seen.add(each.file)
                    waiting.append((each.file, start))

    def reaches(self, starts: Iterable[str], goals: Iterable[str], *, certainly: bool) -> bool:
        """Whether importing one of these can run one of the goals."""
        starts = list(starts)
        # This saves a walk over the whole project in search of a file that nothing imports.
        wanted = {goal for goal in goals if goal in starts or self._is_imported(goal)}
        found = (file in wanted for file, _ in self.reached(starts, certainly=certainly))
        return bool(wanted) and any(found)

    def _is_imported(self, file: str) -> bool:
        return file.endswith("/__init__.py") or bool(self.imports_of(file))

    def find(self, importer: str, name: str) -> str | None:
        """The file that an absolute or a relative module name stands for in another file."""
        folder, rest = files.parent(importer), name.lstrip(".")
        if rest == name:
            base = self.base_of(folder, name) if name.partition(".")[0] in self._places else None
        else:
            base = folder.rsplit("/", len(name) - len(rest) - 1)[0]
        return None if base is None else self._modules.get(_path(base, rest))

    def _base_of(self, folder: str, name: str) -> str | None:
        """The folder that must be on `sys.path` for a file in `folder` to import this name."""
        top = name.partition(".")[0]
        places = [at for at in self._places.get(top, ()) if _path(at, name) in self._modules]
        if not places:
            return None
        if origin := self.on_path(top):
            home = files.parent(files.stem(origin))
            if home in places:
                return home
            # Python would import something else, unless that is an installed copy of this package.
            places = [at for at in places if _is_copy(origin, f"{at}/{top}/__init__.py")]
        if around := [at for at in places if f"{folder}/".startswith(f"{at}/")]:
            return max(around, key=len)
        others = [at for at in places if not files.is_package(at)]
        return others[0] if len(others) == 1 else None

    @cached_property
    def relative_bases(self) -> set[str]:
        """The folders that relative imports start from, which must therefore be packages."""
        return {
            file.rsplit("/", len(dots[1]))[0]
            for text, importers in self._files_with.items()
            if (dots := _RELATIVE.match(text))
            for file in importers
        }

    def count_files_named(self, name: str) -> int:
        """How many files could be imported by this name."""
        places = self._places.get(name.partition(".")[0], ())
        return sum(_path(at, name) in self._modules for at in places)

    def starts_in(self, base: str, top: str) -> bool:
        """Whether some file imports another by a name that starts with `top`, in this folder."""
        for text in self._starting_with.get(os.fsencode(top), ()):
            names = (name for each in self._parse(text) for name in each.possible_modules)
            for name in names:
                file = name.partition(".")[0] == top and self._modules.get(_path(base, name))
                importers = self._files_with[text]
                if file and any(self.find(each, name) == file != each for each in importers):
                    return True
        return False


def _words(text: bytes) -> list[bytes]:
    return text.translate(_PUNCTUATION).split()


def _import_statements(source: bytes) -> list[bytes]:
    source = b"\n" + source.removeprefix(codecs.BOM_UTF8)
    # Most of a file comes after its last import, and need not be searched.
    end = _DEFINITION.search(source, source.rfind(b"import"))
    outside_docstrings = source[: end.start() if end else None].split(b'"""')[::2]
    return _STATEMENT.findall(b"".join(outside_docstrings))


def _parse(text: bytes) -> list[Statement]:
    head, listed = re.split(
        r"(?<![\w.])import\b", re.sub("#.*", "", text.decode(errors="replace")), maxsplit=1
    )
    names, is_certain = _LISTED.findall(listed), not text[:1].isspace()
    if origin := head.strip().removeprefix("from").replace(" ", ""):
        return [Statement(origin, names, is_certain)]
    return [Statement(name, [], is_certain) for name in names]


def joined(module: str, name: str) -> str:
    """The full name of what `from module import name` takes."""
    return f"{module}{name}" if module.endswith(".") else f"{module}.{name}"


def _path(base: str, name: str) -> str:
    return f"{base}/{name.replace('.', '/')}" if name else base


def _on_path(top: str) -> str | None:
    """Return where Python finds a top-level module now. A namespace package gives None."""
    with suppress(ImportError, ValueError):
        if (spec := find_spec(top)) and spec.origin:
            return files.text(os.path.realpath(spec.origin)) if spec.has_location else spec.origin
    return None


def _is_copy(installed: str, own: str) -> bool:
    if not (installed.endswith("/__init__.py") and os.path.isfile(own)):
        return False
    is_top_level = not files.is_package(Path(own).parents[1])
    return is_top_level and files.read(installed) == files.read(own)
