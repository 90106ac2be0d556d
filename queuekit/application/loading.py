"""Imports the application's modules in an order that leaves its own store configured."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

from queuekit.application import django, files, importing, naming
from queuekit.application.agreement import Judge, may_move_store
from queuekit.application.changes import Change, changes, unread_env_files
from queuekit.application.dispatches import Guard
from queuekit.application.importing import Module
from queuekit.application.module_names import Names
from queuekit.application.reading import Reading
from queuekit.application.search import Search
from queuekit.settings import connections
from queuekit.settings.stores import Snapshot, Stores


class Trust(Enum):
    """How far a module's import may change the store."""

    FULL = auto()
    """The user has named it."""
    JOBS = auto()
    """Every producer of the jobs imports it too, so it may override the environment, but not an
    earlier `configure`."""
    WEB = auto()
    """The web application imports it. It may set what nothing else has set."""
    NONE = auto()
    """It is imported for its jobs or hooks, and may be no part of the application."""


class Loading:
    """One command's import of the application."""

    def __init__(self, root: Path, imports: Sequence[str], warn: Callable[[str], None]) -> None:
        self._root = root
        self._imports = imports
        self._warn = warn
        self._search = Search(root)
        self._graph = self._search.graph
        self._names = Names(self._graph)
        self.guard = Guard(self._search, warn)
        self._django: str | None = None
        self._modules: list[str] = []
        self._environment = dict(os.environ)

    def everything(self, import_first: Callable[[], None] | None = None) -> list[str]:
        """Import the jobs and hooks, and return the names of the modules that were imported."""
        self._read_django_settings()
        self._set_up_django()
        if import_first:
            import_first()
            self.notice_environment()
        self._import_named()
        if self._searches:
            self._import_found(jobs=True)
            self._import_named()  # A module may have called `configure(imports=...)`.
        if self._searches:
            django.import_apps_tasks()
        else:
            self._warn_of_web_settings()
        self._names.add_aliases()
        return list(dict.fromkeys(self._modules))

    def settings_only(self) -> None:
        """Import only what is needed to arrive at the same store as `everything` would."""
        self._read_django_settings()
        if self._pending() or any(map(self._is_outside, self._named)):
            self._set_up_django()
            self._import_named()
            if self._searches and self._pending():
                self._import_found(jobs=False)
                self._import_named()
            if not self._searches:
                self._warn_of_web_settings()

    def notice_environment(self) -> None:
        """Read the settings again if the application has changed the environment."""
        if os.environ != self._environment:
            self._environment = dict(os.environ)
            connections.adopt(None)

    def _read_django_settings(self) -> None:
        may_refuse = not self._named
        self._django = django.read_settings(self._root, self._warn, may_refuse=may_refuse)
        self.notice_environment()

    def _set_up_django(self) -> None:
        if self._django:
            django.set_up(self._django, self._root)
            self.notice_environment()

    @property
    def _named(self) -> list[str | Path]:
        return naming.named(self._root, self._imports)

    @property
    def _searches(self) -> bool:
        return not (named := self._named) or naming.SEARCH in named

    def _import_named(self) -> None:
        done = set[str | Path]([naming.SEARCH])
        while named := [each for each in self._named if each not in done]:
            done.update(named)
            for each in named:
                self._import(self._module_named(each), Trust.FULL)

    def _warn_of_web_settings(self) -> None:
        """A list of the jobs' modules can leave out the one that chooses the store by mistake."""
        for change in self._pending():
            if (
                change.place == "<module>"
                and may_move_store(change)
                and self._belongs_to_web(change)
            ):
                self._judge.warn_of(change)

    def _is_outside(self, named: str | Path) -> bool:
        """Whether it is an installed module, in which the search cannot see a `configure`."""
        origin = self._graph.on_path(named.partition(".")[0]) if isinstance(named, str) else None
        return bool(origin and not importing.is_own(origin, self._root))

    def _module_named(self, named: str | Path) -> Module:
        if isinstance(named, Path):
            return self._names.module(files.text(named))
        top = named.partition(".")[0]
        if top not in sys.modules and not find_spec(top):  # It may start in a folder like backend/.
            base = self._graph.base_of(self._graph.root, named)
            return Module(named, folders=(Path(base),) if base else ())
        return Module(named)

    def _import_found(self, *, jobs: bool) -> None:
        """Import what leads to the settings, then the jobs if wanted, and check the rest."""
        found = [each.file for each in self._found]
        pending = self._pending()
        for file in [*found, *(each.file for each in pending)] if jobs else ():
            # The file's possible names are worked out before `sys.path` changes.
            self._names.options(file)
        self._import_settings(pending, directly=not jobs)
        if jobs or self._jobs_may_apply(self._pending(), found):
            self._import_files(self._trusted, Trust.JOBS)
            self._import_files([file for file in found if file not in self._trusted], Trust.NONE)
        if not self._named:
            self._run_factory()
            pending = self._pending()
            applied = [each for each in self._changes if each not in pending]
            for change in pending:
                self._judge.check(change, applied)

    def _import_settings(self, pending: list[Change], *, directly: bool) -> None:
        """Import the modules with settings that the jobs or the web application always import."""
        wanted = dict.fromkeys(each.file for each in pending if each.place == "<module>")
        shared = {file: start for file in wanted if (start := self._job_module_importing(file))}
        # With several such modules the order matters, so they are imported through the job modules.
        self._import_files(shared if directly and len(shared) == 1 else shared.values(), Trust.JOBS)
        left = (each for each in self._pending() if each.place == "<module>")
        of_web = sorted({each.file for each in left if self._belongs_to_web(each)})
        reaches = partial(self._graph.reaches, certainly=True)
        outermost = [file for file in of_web if not reaches({*of_web} - {file}, [file])]
        self._import_files(outermost or of_web, Trust.WEB)

    def _belongs_to_web(self, change: Change) -> bool:
        """Whether every web application imports its module as it starts."""
        entries = self._search.web_applications
        reaching = (self._graph.reaches([each], [change.file], certainly=True) for each in entries)
        return bool(entries) and all(reaching)

    def _run_factory(self) -> None:
        """Import the module with `app = create_app()`, if that call may choose another store."""
        suspects = [
            each for each in self._pending() if each.is_in_function and may_move_store(each)
        ]
        if suspects and (
            file := self._search.caller_of({each.place: each.file for each in suspects})
        ):
            is_certain = self._search.web_applications == [file]
            self._import_files([file], Trust.WEB if is_certain else Trust.NONE)

    def _job_module_importing(self, file: str) -> str | None:
        """A job module whose import runs this file, if producers can be relied on to run it too."""
        for reached, start in self._graph.reached(self._trusted, certainly=True):
            if reached == file:
                return start
        every = self._job_files
        is_common = all(self._graph.reaches([each], [file], certainly=True) for each in every)
        return file if every and is_common else None

    def _jobs_may_apply(self, pending: list[Change], found: list[str]) -> bool:
        """Whether importing the jobs might run a pending change, which only importing can tell."""
        if self._graph.reaches(found, (each.file for each in pending), certainly=False):
            return True
        return any(self._judge.is_named_in_text(each.file) for each in pending if each.is_configure)

    def _import_files(self, chosen: Iterable[str], trust: Trust) -> None:
        for file in chosen:
            self._import(self._names.module(file), trust)

    def _import(self, module: Module, trust: Trust) -> None:
        """Import a module, and undo its change of store if it is not trusted to make one."""
        self._modules.append(module.name)
        before, stores, calls = Snapshot.take(), Stores.current(), len(connections.callers)
        with self.guard.importing(module.name):
            importing.import_one(module, self._root)
        if Snapshot.take() == before:
            return
        self.notice_environment()
        now = Stores.current()
        if trust is Trust.FULL or not (difference := stores.difference(now)):
            return
        replaced = {key for key, value in stores.chosen.items() if now.chosen.get(key) != value}
        if trust is Trust.JOBS:
            replaced &= before.keys_set_in_code
        if replaced or trust is Trust.NONE:
            before.restore()
            if not self._named and difference[1] != "sync":
                # The remedy must name a module whose import makes the change.
                made = [each for each in list(connections.callers)[calls:] if each[1] == "<module>"]
                file, _, line = made[-1] if made else (module.file, "", 0)
                raise self._judge.disagreement(Change(str(file), line, "<module>"), *difference)

    @cached_property
    def _found(self) -> list[Reading]:
        """The modules with jobs or hooks, apart from Django's `manage.py`, which has run."""
        found = self._search.found
        return [each for each in found if not (self._django and each.file.endswith("/manage.py"))]

    @cached_property
    def _job_files(self) -> list[str]:
        """The modules with jobs. Beside a web application, scripts that dispatch do not count."""
        return [
            each.file
            for each in self._found
            if "job" in each.uses
            if not each.dispatches
            or self._graph.importers(each.file)
            or self._may_be_app(each.file)
        ]

    def _may_be_app(self, file: str) -> bool:
        entries = self._search.web_applications
        return file in entries or not (entries or self._django)

    @cached_property
    def _trusted(self) -> list[str]:
        """The job modules that may choose the store.

        Of several, those are the ones that another file imports, and the ones that do not look like
        a script: they have no dispatch, `__main__` block or settings of their own.
        """
        if len(self._job_files) == 1:
            return self._job_files
        setting = {each.file for each in self._changes}
        readings = map(self._search.reading, self._job_files)
        return [
            each.file
            for each in readings
            if not (each.dispatches or each.has_main or each.file in setting)
            or self._graph.importers(each.file)
        ]

    @cached_property
    def _changes(self) -> list[Change]:
        found = [change for each in self._search.setting for change in changes(each, self._root)]
        found += unread_env_files(self._root, self._search.inner_roots)
        if not self._django:
            return found
        # Django has chosen one of its settings modules and run `manage.py`. No other must run.
        chosen_by_django = re.compile(r"\bsettings(\b|_)|\bmanage\.py$")
        return [
            each
            for each in found
            if not chosen_by_django.search(files.short(each.file, self._root))
            or each.place not in ("<module>", "__main__")
        ]

    def _pending(self) -> list[Change]:
        """Return the changes whose code has not run.

        One at module level counts as run once its file is imported, and any other once its function
        has called `configure`.
        """
        if not self._changes:
            return []
        loaded = importing.loaded_files()
        called = {(os.path.realpath(file), function) for file, function, _ in connections.callers}
        return [
            each
            for each in self._changes
            if not (each.place == "<module>" and each.file in loaded)
            and (os.path.realpath(each.file), each.place) not in called
        ]

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self._search, self._warn, is_django=bool(self._django))
