"""The signals that are stored for one job."""

from collections.abc import Iterator

from queuekit.contracts import Signal


class Signals:
    def __init__(self) -> None:
        self._by_name: dict[str, Signal] = {}
        self.weight = 0
        """The sum of their weights."""

    def __iter__(self) -> Iterator[Signal]:
        return iter(self._by_name.values())

    def add(self, signal: Signal) -> None:
        """Store it, unless one of its name is stored."""
        if signal.name not in self._by_name:
            self._by_name[signal.name] = signal
            self.weight += signal.weight

    def consume(self, name: str) -> None:
        if signal := self._by_name.pop(name, None):
            self.weight -= signal.weight
