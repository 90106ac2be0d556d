"""The results that settlements have kept."""

from collections.abc import Iterable, Iterator

from queuekit.contracts import KeptResult, Page, Result
from queuekit.memory.paging import page


class Results:
    def __init__(self) -> None:
        self._kept: dict[str, dict[str, tuple[bytes, float]]] = {}
        """By id and then by queue: the value, and when it expires."""

    def write(self, queue: str, result: Result, now: float) -> None:
        self._kept.setdefault(result.id, {})[queue] = result.value, now + result.seconds

    def read(self, ids: Iterable[str], queue: str | None, now: float) -> list[KeptResult]:
        return [kept for kept in self._live(ids, now) if queue in (None, kept.queue)]

    def scan(self, cursor: str, now: float) -> Page[KeptResult]:
        live = self._live(self._kept, now)
        return page(live, cursor, key=lambda r: [r.id, r.queue], size=lambda r: len(r.value))

    def expire(self, now: float) -> None:
        self._kept = {
            id: live
            for id, by_queue in self._kept.items()
            if (live := {queue: kept for queue, kept in by_queue.items() if now < kept[1]})
        }

    def _live(self, ids: Iterable[str], now: float) -> Iterator[KeptResult]:
        for id in dict.fromkeys(ids):
            for queue, (value, end) in self._kept.get(id, {}).items():
                if now < end:
                    yield KeptResult(id, queue, value, end - now)
