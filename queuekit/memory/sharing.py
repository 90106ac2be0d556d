"""A store whose jobs are its own, and whose results and history outlive it in another."""

from queuekit.memory.backend import MemoryBackend


class SharingResults(MemoryBackend):
    def __init__(self, shared: MemoryBackend) -> None:
        super().__init__()
        self._results, self._history = shared._results, shared._history
