"""The backend contract in its plainest form."""

from queuekit.testing.memory.backend import MemoryBackend

__all__ = ["MemoryBackend"]
