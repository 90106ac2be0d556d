"""Reaches the store that the project's workers use."""

import sys
from contextlib import redirect_stdout

from queuekit.contracts import Backend
from queuekit.operations.counting import counted_once
from queuekit.settings.connections import Connection, configuration


def connect(name: str | None) -> Connection:
    from queuekit import application

    with redirect_stdout(sys.stderr):  # what the application prints must not spoil a report
        application.load_settings()
    return configuration().connection(name)


def open_store(name: str | None) -> Backend:
    """All the steps of a command share one count of it."""
    return counted_once(connect(name).backend)
