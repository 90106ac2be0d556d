"""Tools for tests. Only `queuekit.testing.conformance` needs pytest and Hypothesis."""

from importlib import import_module
from typing import TYPE_CHECKING

from queuekit.memory import MemoryBackend

if TYPE_CHECKING:
    from queuekit.testing.fake import FakeQueue
    from queuekit.testing.recording import Dispatched
    from queuekit.testing.working import Run
else:

    def __getattr__(name: str) -> object:
        """Import these late, because they load the worker, which backend tests do not need."""
        homes = {"FakeQueue": "fake", "Dispatched": "recording", "Run": "working"}
        if name not in homes:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{homes[name]}"), name)


__all__ = ["Dispatched", "FakeQueue", "MemoryBackend", "Run"]
