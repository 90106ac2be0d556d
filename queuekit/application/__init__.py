"""Finds and imports the user's application."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from queuekit.application import django, importing, naming
from queuekit.application.importing import Module
from queuekit.application.reading import Reading
from queuekit.application.search import search
from queuekit.settings.connections import adopt, configuration

__all__ = ["load", "load_settings"]


def load(imports: Sequence[str] = ()) -> list[str]:
    """Import the application as a worker needs it, and return the names of its modules."""
    with _project() as root:
        django.set_up(root)
        modules = _modules(root, imports)
        importing.import_all(modules, root)
        # A module that was just imported may have called `configure(imports=...)`.
        late = [module for module in naming.named(root, imports) if module not in modules]
        importing.import_all(late, root)
        names = list(dict.fromkeys(module.name for module in (*modules, *late)))
        if not naming.named(root, imports):
            django.import_apps_tasks()
        django.adopt_tasks(names)
        django.leave_logging_to_root()
    return names


def load_settings(imports: Sequence[str] = ()) -> None:
    """Import no more than it takes to reach the store that the workers use."""
    with _project() as root:
        django.read_settings(root)
        if configuring := _discover(root, "configure"):
            django.set_up(root)
            importing.import_all(naming.named(root, imports) or configuring, root)


def _modules(root: Path, imports: Sequence[str]) -> list[Module]:
    return naming.named(root, imports) or _discover(root)


def _discover(root: Path, only: str = "") -> list[Module]:
    found = search(root, only)
    if django.find(root):  # it picks one of its settings modules, and the others must not run
        found = [each for each in found if not _is_settings(each)]
    return [each.module for each in found]


def _is_settings(reading: Reading) -> bool:
    named_so = re.search(r"\bsettings(\b|_)", reading.module.name)
    return reading.uses == {"configure"} and bool(named_so)


@contextmanager
def _project() -> Iterator[Path]:
    root, before = configuration().root, dict(os.environ)
    # A package's own folder stays off the path, where its `queue.py` would hide Python's.
    folders = (Path.cwd(), root, root / "src")
    importing.add_to_path(f for f in folders if f == root or not (f / "__init__.py").is_file())
    yield root
    if os.environ != before:  # as the application's own producers would find it
        adopt(None)
