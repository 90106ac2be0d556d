"""Finds the project's modules that use queuekit, by reading them and never by running them."""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from queuekit.application import files
from queuekit.application.graph import Graph
from queuekit.application.meanings import Value, attributes, last_word, outside_functions
from queuekit.application.reading import Reading, is_main

_DJANGO_TASKS = re.compile(rb"django\.tasks|from django import .*\btasks\b")
_CHANGES_ENVIRONMENT = re.compile(
    rb"""environ(?:\[|\.setdefault\()\s*["'](?:QUEUE|DATABASE|REDIS)_"""
)
_BUILDS_APPLICATION = re.compile(
    rb"\n(?:\w+(?:: *[\w.]+)? *= *[\w.]*(?:FastAPI|Flask|Starlette|Quart|Litestar|Sanic)\("
    rb"|def (?:create|make)_app\()"
)
_BINDS_APPLICATION = re.compile(
    rb"\napp(?:lication)?(?:: *[\w.]+)? *=(?! *[\w.]*(?:Typer|Celery)\b)"
)
_SERVED_NAME = re.compile(r"/(main|app|application|server|run|web|api|[aw]sgi|__init__)\.py$")


class Search:
    """The search of one project. Each answer is computed when first asked for, to save time."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.graph = Graph(root)
        self._readings: dict[str, Reading] = {}
        self._taking = cache(self._importing_name)

    @cached_property
    def _suspects(self) -> tuple[list[str], list[str]]:
        """The files that mention queuekit or Django's tasks, and those that may change settings."""
        using, setting = [], []
        for file in self.graph.files:
            data = files.read(file)
            has_queuekit = b"queuekit" in data
            if has_queuekit or (b"django" in data and _DJANGO_TASKS.search(data)):
                using.append(file)
            if (has_queuekit and b"configure" in data) or _changes_environment(data):
                setting.append(file)
        return using, setting

    def reading(self, file: str) -> Reading:
        return self._readings.get(file) or self._read(file)

    def _read(self, file: str) -> Reading:
        def exports_of(name: str) -> Value:
            found = self._readings.get(self.graph.find(file, name) or "")
            return found.exports if found else {}

        self._readings[file] = Reading(file, files.read(file), exports_of)
        return self._readings[file]

    def _follow(self, starts: list[str], function: str = "") -> None:
        """Read these files, and then those that import one of queuekit's functions from them."""
        passed_on: dict[str, set[str]] = {}
        waiting = deque(self.reading(file) for file in starts)
        while waiting:
            reading = waiting.popleft()
            exports = {k: v for k, v in reading.exports.items() if function in ("", v.function)}
            known = passed_on.setdefault(reading.file, set())
            if exports.keys() - known:
                known |= exports.keys()
                waiting += map(self._read, sorted(self._users_of(reading, attributes(exports))))

    def _users_of(self, reading: Reading, names: set[str]) -> set[str]:
        """Return the files that import one of these names from a module, or use `module.name`."""
        users = {file for name in (*names, "*") for file in self._taking(name)[reading.file]}
        # If `tasks` imports `job` only to define its own jobs, others are unlikely to use
        # `tasks.job`.
        is_passing_on = not reading.uses or reading.file.endswith("/__init__.py")
        if spelt := names if is_passing_on else names - reading.imported:
            dotted = re.compile(rf"\.(?:{'|'.join(spelt)})\b(?!\.(?:a?dispatch|bind))".encode())
            importers = {importer for importer, _ in self.graph.imports_of(reading.file)} - users
            if reading.file.endswith("/__init__.py"):  # `import shop.jobs` gives access to `shop`.
                for statement, others in self.graph.statements_with(Path(reading.file).parent.name):
                    importers.update(() if statement.names else others)
            users |= {file for file in importers if dotted.search(files.read(file))}
        return users - {reading.file}

    def _importing_name(self, name: str) -> dict[str | None, list[str]]:
        """For each module, the files that have `from module import name`."""
        found = defaultdict(list)
        for statement, importers in self.graph.statements_with(name):
            for importer in importers if name in statement.names else ():
                found[self.graph.find(importer, statement.origin)].append(importer)
        return found

    @cached_property
    def found(self) -> list[Reading]:
        """The modules that define jobs or hooks as they are imported."""
        self._follow(self._suspects[0])
        return [reading for _, reading in sorted(self._readings.items()) if reading.uses]

    @cached_property
    def setting(self) -> list[Reading]:
        """The modules that may call `configure` or change a setting in the environment."""
        suspects = self._suspects[1]
        self._follow(suspects, "configure")
        calling = (file for file, reading in self._readings.items() if reading.configures)
        return [self.reading(file) for file in sorted({*suspects, *calling})]

    @cached_property
    def inner_roots(self) -> list[str]:
        """The folders below the root that have a `.env` and hold every job.

        A program that is started in one of them takes that for its root.
        """
        root = self.graph.root
        above = {files.text(each) for file in self._suspects[0] for each in Path(file).parents}
        return [
            folder
            for folder in sorted(above)
            if folder.startswith(f"{root}/") and Path(folder, ".env").is_file()
            if self.found and all(each.file.startswith(f"{folder}/") for each in self.found)
        ]

    @cached_property
    def web_applications(self) -> list[str]:
        """The modules that a web server may be pointed at, and that lead to the queue."""
        using = {*self._suspects[0], *(reading.file for reading in self.found)}
        reaches = self.graph.reaches
        entries = [
            file
            for file in filter(self._may_be_served, self.graph.files)
            if reaches([file], using, certainly=False)
        ]
        # An app factory is not a second application beside the `wsgi.py` that calls it.
        served = set(filter(_SERVED_NAME.search, entries))
        outer = [each for each in entries if not reaches(served - {each}, [each], certainly=True)]
        return outer or entries

    def caller_of(self, functions: dict[str, str]) -> str | None:
        """Return the one web application whose import calls one of these functions or a factory.

        `functions` maps each name to its file. None is returned if there are several such
        applications, or if importing it might do a script's work.
        """
        names = {*functions, "create_app", "make_app"}
        callers = [
            file
            for file in self.web_applications
            if any(_called(node) in names for node in self._run_on_import(file))
            and self.graph.reaches([file], functions.values(), certainly=False)
        ]
        return callers[0] if len(callers) == 1 and self._only_builds(callers[0]) else None

    def _only_builds(self, file: str) -> bool:
        """Whether it is safe to import after the jobs.

        It must neither start a server nor patch Python for greenlets. Unless its name shows that
        it is the application, it must only define things.
        """
        for node in self._run_on_import(file):
            is_work = isinstance(node, ast.Expr) and _called(node.value)
            if _called(node) in ("run", "serve", "serve_forever", "patch_all", "monkey_patch"):
                return False
            if (is_work or isinstance(node, ast.With)) and not _SERVED_NAME.search(file):
                return False
        return True

    def _run_on_import(self, file: str) -> Iterator[ast.AST]:
        body = self.reading(file).tree.body
        return outside_functions(
            *(each for each in body if not (isinstance(each, ast.If) and is_main(each.test)))
        )

    def _may_be_served(self, file: str) -> bool:
        source = b"\n" + files.read(file)
        if file.endswith(("/wsgi.py", "/asgi.py")) or _BUILDS_APPLICATION.search(source):
            return True
        if not _BINDS_APPLICATION.search(source):
            return False
        # A Flask project's scripts have `app = create_app()` too.
        return bool(_SERVED_NAME.search(file)) or not self.reading(file).dispatches


def _called(node: ast.AST) -> str:
    return last_word(node.func) if isinstance(node, ast.Call) else ""


def _changes_environment(data: bytes) -> bool:
    return b"env" in data and bool(
        b"load_dotenv(" in data or b"read_env(" in data or _CHANGES_ENVIRONMENT.search(data)
    )
