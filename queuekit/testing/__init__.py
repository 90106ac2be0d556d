"""Tools for tests. Only `queuekit.testing.conformance` needs pytest and Hypothesis."""

from queuekit.testing.memory import MemoryBackend

__all__ = ["MemoryBackend"]
