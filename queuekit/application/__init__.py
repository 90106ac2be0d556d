"""Finds and imports the user's application.

`search.py` finds the modules with jobs or settings, by reading their source. `loading.py` imports
them, and `agreement.py` checks that no code which was left out would choose another store.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from queuekit.application import django, files, importing
from queuekit.application.agreement import Disagreement
from queuekit.application.loading import Loading
from queuekit.settings.connections import configuration

__all__ = ["Disagreement", "celery_worker", "load", "load_settings"]

log = logging.getLogger("queuekit")


def _log_warning(message: str) -> None:
    log.disabled = False  # By default, the application's `dictConfig` has just disabled it.
    log.warning(message)


def celery_worker(app: str | None) -> Any:
    """The `queuekit.celery.worker.Worker` for `--celery APP`, if that is given."""
    return import_module("queuekit.celery.worker").Worker(app) if app else None


def load(
    imports: Sequence[str] = (),
    warn: Callable[[str], None] = _log_warning,
    import_first: Callable[[], None] | None = None,
) -> list[str]:
    """Import the application as a worker needs it, and return the names of its modules.

    Nothing that is imported meanwhile can dispatch a job. It raises `Disagreement` if it cannot
    tell which store the application uses.
    """
    with _loading(imports, warn) as loading:
        names = loading.everything(import_first)
        django.adopt_tasks(names)
        django.leave_logging_to_root()
    return names


def load_settings(imports: Sequence[str] = ()) -> None:
    """Import no more than it takes to reach the store that the workers use."""
    with _loading(imports, _log_warning) as loading:
        loading.settings_only()


@contextmanager
def _loading(imports: Sequence[str], warn: Callable[[str], None]) -> Iterator[Loading]:
    root = configuration().root
    # A package's own folder stays off the path, where its `queue.py` would hide Python's.
    folders = (f for f in (Path.cwd(), root, root / "src") if f == root or not files.is_package(f))
    importing.add_to_path(folders, first=True)
    invalidate_caches()
    loading = Loading(root, imports, warn)
    with loading.guard.active():
        yield loading
    loading.notice_environment()
