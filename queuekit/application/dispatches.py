"""Keeps the application from dispatching jobs while queuekit imports it.

Every runner and most commands import the application, so each would dispatch those jobs again.
"""

import ast
import symtable
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

from queuekit.application import files
from queuekit.application.importing import is_own
from queuekit.application.reading import Reading
from queuekit.application.search import Search
from queuekit.dispatch import dispatch
from queuekit.dispatch.dispatch import Dispatch
from queuekit.errors import ConfigError

_REMEDY = (
    'Put it under `if __name__ == "__main__":`, in the web application\'s start-up, or in a '
    "process_start hook."
)


class _Stopped(BaseException):
    """Unwinds the importing code. `except Exception` lets it pass, and transactions roll back."""


class Guard:
    """Keeps dispatches from being stored while the application is imported.

    A script is stopped at its dispatch. In any other module, the dispatch is skipped with a
    warning.
    """

    def __init__(self, search: Search, warn: Callable[[str], None]) -> None:
        self._search = search
        self._warn = warn
        self._notes: dict[str, str] = {}
        self._refusal: str | None = None
        self._importing = ""
        self._stopped: ModuleType | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, dispatch.interceptor = dispatch.interceptor, self._intercept
        try:
            yield
        except BaseException:
            if not self._refusal:
                raise
        finally:
            dispatch.interceptor = outer
            for place, note in self._notes.items():
                self._warn(f"{place} dispatches a job as it is imported. {note} {_REMEDY}")
        if self._refusal:
            raise ConfigError(self._refusal)

    @contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """Keep a script that is stopped in this block loaded, with the jobs that it defined."""
        self._importing, self._stopped = name, None
        try:
            yield
        except* _Stopped:
            if not self._stopped:
                raise
            sys.modules[name] = self._stopped  # Python forgets a module whose import has raised.
            package, _, last = name.rpartition(".")
            if package:
                setattr(sys.modules[package], last, self._stopped)

    def _intercept(self) -> Callable[[Dispatch], None]:
        """Handle the start of a dispatch, and return what to call instead of sending its jobs."""
        root = self._search.root
        stack = list(traceback.walk_stack(sys._getframe()))
        own = [each for each in stack if is_own(each[0].f_code.co_filename, root)]
        frame, line = (own or stack)[0]
        place = f"{files.short(frame.f_code.co_filename, root)}:{line}" if own else "A library"
        if module := next((each for each in stack if each[0].f_code.co_name == "<module>"), None):
            file, name = module[0].f_code.co_filename, module[0].f_globals.get("__name__")
            if name == self._importing and self._can_stop(files.text(file), module[1]):
                self._notes[place] = f"It was not stored, and {name} was run only up to there."
                self._stopped = sys.modules.get(self._importing, self._stopped)
                raise _Stopped
        self._notes[place] = "It was not stored."
        return lambda skipped: self._skip(skipped, place)

    def _skip(self, skipped: Dispatch, place: str) -> None:
        if skipped.direct or len(skipped.handles) > sum(map(len, skipped.unsent.values())):
            # The dispatch is in a transaction. Going on would commit its data, with or without the
            # job.
            self._refusal = (
                f"Cannot import the application: {place} dispatches a job in a transaction as it "
                f"is imported, which every runner would do again. {_REMEDY}"
            )
            self._notes.pop(place, None)
            raise _Stopped

    def _can_stop(self, file: str, line: int) -> bool:
        """Whether it is a script whose jobs need nothing from the lines after this one.

        Those lines would act as if the job were stored: wait for it, or mark its row as queued.
        """
        search = self._search
        if search.graph.importers(file) or file in search.web_applications:
            return False
        reading = search.reading(file)
        return reading.last_use < line and not _defines_more(reading, line)


def _defines_more(reading: Reading, line: int) -> bool:
    """Whether an import, a class or a global that a function reads comes after this line."""
    table = symtable.symtable(ast.unparse(reading.tree), reading.file, "exec")
    needed = {name for inner in table.get_children() for name in _globals_read(inner)}
    later = (each for each in reading.tree.body if each.lineno > line)
    for node in (node for statement in later for node in ast.walk(statement)):
        match node:
            case ast.Import() | ast.ImportFrom() | ast.ClassDef():
                return True
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.Name(name, ast.Store()):
                if name in needed:
                    return True
    return False


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global())
    for inner in table.get_children():
        yield from _globals_read(inner)
