"""The backend contract in its plainest form."""

from queuekit.memory.backend import MemoryBackend

__all__ = ["MemoryBackend"]
