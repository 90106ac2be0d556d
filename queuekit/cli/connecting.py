"""Loads the project, and reaches the store that its workers use.

What the application prints meanwhile goes to standard error, where it cannot spoil a report.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout

from queuekit.admin.counting import counted_once
from queuekit.cli.output import note
from queuekit.contracts import Backend
from queuekit.settings.connections import Connection, configuration


def load_jobs(
    imports: Sequence[str] | None,
    warn: Callable[[str], None] = note,
    import_first: Callable[[], None] | None = None,
) -> list[str]:
    """Import the application as a worker does, and return the names of its modules."""
    from queuekit import application

    with redirect_stdout(sys.stderr):
        return application.load(imports or (), warn, import_first)


def load_settings(imports: Sequence[str] | None = None) -> None:
    # This is imported late, so that `queuekit health` starts quickly.
    from queuekit import application

    with redirect_stdout(sys.stderr):
        application.load_settings(imports or ())


def connect(name: str | None) -> Connection:
    load_settings()
    return configuration().connection(name)


def open_store(name: str | None) -> Backend:
    """Return the connection's store. It counts its jobs at most once for the whole command."""
    return counted_once(connect(name).backend)
