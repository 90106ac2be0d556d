"""Gives a form that is sent twice, as by a double click, the answer that it got the first time."""

import threading
import time
from collections.abc import Callable

_REMEMBERED = 30.0


class _Answer:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.address: str | None = None
        self.given_at = float("inf")


class Repeats:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[str, _Answer] = {}

    def once(self, form: str, act: Callable[[], str]) -> str:
        """`act` returns the address to go to next. If it raises, the form can be sent again."""
        with self._lock:
            oldest = time.monotonic() - _REMEMBERED
            self._answers = {key: a for key, a in self._answers.items() if a.given_at > oldest}
            answer = self._answers.setdefault(form, _Answer())
        with answer.lock:
            try:
                answer.address = answer.address or act()
                return answer.address
            finally:
                answer.given_at = min(answer.given_at, time.monotonic())
