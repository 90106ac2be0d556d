"""Notices an application that starts Sentry only in code that a worker does not import."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from queuekit.application import files, importing
from queuekit.execution import sentry


def file_that_starts_sentry(root: Path) -> str:
    """Return the path of a file that starts Sentry but was not imported, or else ""."""
    if sentry.is_on() or not ("sentry_sdk" in sys.modules or find_spec("sentry_sdk")):
        return ""
    starting = [file for file in files.sources(root) if b"sentry_sdk.init(" in files.read(file)]
    # If one has been imported, Sentry is probably off on purpose, as in development.
    if not starting or not importing.loaded_files().isdisjoint(map(os.path.realpath, starting)):
        return ""
    return files.short(starting[0], root)
