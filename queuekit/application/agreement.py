"""Checks that the settings which were not applied would not lead the application to another store.

Importing the jobs runs only some of a project's calls of `configure`. Each of the others is either
in code that the application never runs, or in code that it may run although a worker does not. In
the second case, the application could dispatch to a store that no worker reads.
"""

import ast
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property

from queuekit.application import files
from queuekit.application.changes import ANY_KEY, ENV_FILE, Change
from queuekit.application.graph import joined
from queuekit.application.importing import loaded_files
from queuekit.application.meanings import Function
from queuekit.application.search import Search
from queuekit.errors import ConfigError
from queuekit.jobs import hooks
from queuekit.settings.connections import configuration
from queuekit.settings.stores import Snapshot, Stores, is_store_key

_USES_QUEUE = re.compile(rb"dispatch|enqueue")
_DOTTED_TEXT = re.compile(rb"""["'](\w+(?=['"]\))|\w+[.:][\w.:]*)["'{%]""")


class Disagreement(ConfigError):
    """The application may use either of two stores, so no command can safely use one."""


class Judge:
    """Decides what to do about each change of settings whose code has not run."""

    def __init__(self, search: Search, warn: Callable[[str], None], *, is_django: bool) -> None:
        self._search = search
        self._graph = search.graph
        self._warn = warn
        self._is_django = is_django

    def check(self, change: Change, applied: list[Change]) -> None:
        """Refuse or warn, unless the change would make no difference or is plainly not in use."""
        is_about_store = may_move_store(change)
        if not (is_about_store or self._has_other_settings(change)):
            return
        # Many scripts load an environment of their own, and have nothing to do with the queue.
        is_relevant = change.is_configure or self._may_run(change)
        if self._is_unused_alternative(change, applied) or not is_relevant:
            return
        if is_about_store:
            self._check_store(change)
        else:
            self._warn(
                f"The settings in {self._where(change)} do not apply here, because no job's "
                f"module imports it. {self._remedy(change)}"
            )

    def _check_store(self, change: Change) -> None:
        stores, known = Stores.current(), _difference(change)
        # An app factory usually passes on what the environment has, such as its engine's URL.
        may_agree = (
            not known
            and change.place != "<module>"
            and all(key == ANY_KEY or stores.has(key) for key in change.unknown_store_keys)
        )
        may_run = self._may_run(change)
        if (stores.is_default_file or (may_run and not may_agree)) and not _is_start_hook(change):
            raise self.disagreement(change, *_candidates(change))
        if known or may_run:
            self.warn_of(change)

    def warn_of(self, change: Change) -> None:
        ours, theirs = _candidates(change)
        verb = "chooses" if _difference(change) else "may choose"
        self._warn(
            f"Using {ours}, although {self._where(change)} {verb} {theirs}. {self._remedy(change)}"
        )

    def disagreement(self, change: Change, ours: str, theirs: str) -> Disagreement:
        return Disagreement(
            f"Cannot tell whether the application keeps its jobs in {ours}, or in {theirs} as "
            f"{self._where(change)} says. {self._remedy(change)}"
        )

    def _where(self, change: Change) -> str:
        file = files.short(change.file, self._search.root)
        return f"{file}:{change.line}" if change.line else file

    def _remedy(self, change: Change) -> str:
        file = files.short(change.file, self._search.root)
        if change.place == ENV_FILE and (folder := files.parent(file)):
            return f"Run this in {folder} to apply it, or set QUEUE_IMPORTS='*' to ignore it."
        if change.place == ENV_FILE or _is_server_configuration(file):
            return (
                "Move the store's settings from there to .env or the environment, or set "
                "QUEUE_IMPORTS='*' to ignore it."
            )
        if change.place == "<module>":
            return f"Set QUEUE_IMPORTS='{file},*' to apply it, or QUEUE_IMPORTS='*' to ignore it."
        return (
            "Set QUEUE_IMPORTS='*' to ignore it, after you have put the application's store in the "
            "environment, or QUEUE_IMPORTS='MODULE,*' with a module whose import makes that call."
        )

    def _has_other_settings(self, change: Change) -> bool:
        """Whether a module that a worker skips sets options, such as `max_attempts`."""
        if change.place != "<module>" or self._search.reading(change.file).dispatches:
            return False
        if _is_sync(change):
            return False
        current = configuration().values
        differing = [key for key, value in change.values.items() if current.get(key, "") != value]
        return change.is_configure and not all(map(is_store_key, [*differing, *change.unknown]))

    def _is_unused_alternative(self, change: Change, applied: list[Change]) -> bool:
        """Whether it is in an unused settings module, like `dev.py` beside a chosen `live.py`."""
        file = change.file
        chosen = (each for each in applied if each.place == "<module>" and each.has_store_keys)
        folders = {files.parent(each.file) for each in chosen if each.is_configure}
        if change.place != "<module>" or files.parent(file) not in folders:
            return False
        is_wanted = any(self._importers(file)) or self._files_naming(file) - self._loaded
        return not (is_wanted or self._is_program(file))

    def _may_run(self, change: Change) -> bool:
        """Whether the application, as opposed to a script or nobody, may run that code."""
        search = self._search
        has_application = self._is_django or bool(search.web_applications)
        if change.place == ENV_FILE or _is_server_configuration(change.file):
            return True
        if change.place == "__main__":
            return change.file in search.web_applications or not has_application
        seen, waiting = {change.file}, [change.file]
        while waiting:
            file = waiting.pop()
            if file in search.web_applications or self.is_named_in_text(file):
                return True
            if file in self._loaded and not self._is_script(file):
                return True
            is_candidate = not has_application and self._is_program(file)
            if is_candidate and not search.reading(file).dispatches:
                return True
            waiting += (new := set(self._importers(file)) - seen)
            seen |= new
        return False

    def _is_script(self, file: str) -> bool:
        reading = self._search.reading(file)
        return (reading.dispatches or reading.has_main) and not self._graph.importers(file)

    def _is_program(self, file: str) -> bool:
        """Whether a file can dispatch jobs: it mentions dispatching, or it imports a job."""
        jobs = (reading.file for reading in self._search.found)
        says_so = _USES_QUEUE.search(files.read(file))
        return bool(says_so) or self._graph.reaches([file], jobs, certainly=False)

    def _importers(self, file: str) -> Iterator[str]:
        """Yield the files that may still import this one.

        A loaded module has already run its top-level imports, so only those in its functions count.
        """
        for importer in self._graph.importers(file):
            if importer not in self._loaded or self._imports_in_function(importer, file):
                yield importer

    def _imports_in_function(self, importer: str, file: str) -> bool:
        tree = self._search.reading(importer).tree
        for function in (each for each in ast.walk(tree) if isinstance(each, Function)):
            for node in ast.walk(function):
                names = []
                if isinstance(node, ast.Import):
                    names = [each.name for each in node.names]
                elif isinstance(node, ast.ImportFrom):
                    origin = "." * node.level + (node.module or "")
                    names = [origin, *(joined(origin, each.name) for each in node.names)]
                if any(self._graph.find(importer, name) == file for name in names):
                    return True
        return False

    def is_named_in_text(self, file: str) -> bool:
        """Whether a string or a setting names it, as in `import_module(f"configs.{stage}")`."""
        values = (value.encode(errors="replace") for value in configuration().values.values())
        return any(map(_name_pattern(file).match, values)) or bool(self._files_naming(file))

    def _files_naming(self, file: str) -> set[str]:
        """Return the files with a string that names this one.

        Its package is included if that imports modules by name.
        """
        pattern = _name_pattern(file)
        found = {other for other, texts in self._texts.items() if any(map(pattern.match, texts))}
        package = f"{files.parent(file)}/__init__.py"
        if re.search(rb"import_module\(|__import__\(", files.read(package)):
            found.add(package)
        return found - {file}

    @cached_property
    def _texts(self) -> dict[str, set[bytes]]:
        """The strings of each file that could be a module's name, or the start of one."""
        return {file: set(_DOTTED_TEXT.findall(files.read(file))) for file in self._graph.files}

    @cached_property
    def _loaded(self) -> set[str]:
        return loaded_files()


def may_move_store(change: Change) -> bool:
    """Whether applying it would, or might, lead to another store than the current one."""
    return not _is_sync(change) and bool(change.unknown_store_keys or _difference(change))


def _is_sync(change: Change) -> bool:
    """Whether it chooses the `sync` connection, which stores no job that a worker could miss."""
    return change.values.get("QUEUE_CONNECTION", "").lower() == "sync"


def _difference(change: Change) -> tuple[str, str] | None:
    """Return the addresses of the current store and the change's, if they are known to differ."""
    stronger = () if change.is_configure else Snapshot.take().keys_set_in_code
    values = {key: value for key, value in change.values.items() if key not in stronger}
    stores = Stores.current()
    return stores.difference(stores.changed(values))


def _candidates(change: Change) -> tuple[str, str]:
    """Return descriptions of the current store and the change's, for a message."""
    given = ", ".join(f"{key}={change.unknown[key]}" for key in change.unknown_store_keys)
    return _difference(change) or (Stores.current().address(), f"another store ({given})")


def _is_server_configuration(file: str) -> bool:
    """Whether it is Gunicorn's, which runs in the application although nothing imports it."""
    return os.path.basename(file).startswith("gunicorn")


def _name_pattern(file: str) -> re.Pattern[bytes]:
    """Return a pattern for the strings that could name a file as a module.

    For app/configs/dev.py, it matches `configs.dev`, `app.configs.dev.Config` and `app.configs.`.
    """
    *_, folder, name = map(re.escape, files.stem(file).split("/"))
    pattern = rf"([\w.]+\.)?{folder}\.({name}\b|$)"
    if not files.is_package(files.parent(files.stem(file))):
        pattern += rf"|{name}($|:|\.[A-Z])"
    return re.compile(os.fsencode(pattern))


def _is_start_hook(change: Change) -> bool:
    """Whether a runner is about to make that call, in a `process_start` hook or from one."""
    codes = (getattr(hook, "__code__", None) for hook in hooks.process_hooks["process_start"])
    return any(change.place in (code.co_name, *code.co_names) for code in codes if code)
