"""Changes to many jobs, which go on after their request has been answered."""

import threading
import time
from collections.abc import Callable

from queuekit.errors import QueueError

_PATIENCE = 1.5
"""Seconds for which the request waits for the end."""
_REMEMBERED = 60


class _Stopped(Exception):
    pass


class Chore:
    def __init__(self, verb: str) -> None:
        self.verb = verb
        self.changed = self.looked_at = self.total = 0
        self.error = ""
        self.stopping = False
        self.ended_at: float | None = None

    def report(self, changed: int, looked_at: int, total: int) -> None:
        self.changed, self.looked_at, self.total = changed, looked_at, total
        if self.stopping:
            raise _Stopped


class Chores:
    """One at a time. Each can be cut off at any point, and run again."""

    def __init__(self, after: Callable[[], object]) -> None:
        self._after = after
        self._busy = threading.Lock()
        self._latest: Chore | None = None

    @property
    def current(self) -> Chore | None:
        chore = self._latest
        over = chore and chore.ended_at and time.monotonic() - chore.ended_at > _REMEMBERED
        return None if over else chore

    def run(self, verb: str, work: Callable[[Chore], object]) -> Chore | None:
        """None if another is under way."""
        if not self._busy.acquire(blocking=False):
            return None
        chore = self._latest = Chore(verb)
        thread = threading.Thread(target=self._work, args=(chore, work), daemon=True)
        thread.start()
        thread.join(_PATIENCE)
        return chore

    def dismiss(self) -> None:
        """Stop the current one or, if it has ended, stop showing it."""
        if (chore := self._latest) and not chore.ended_at:
            chore.stopping = True
        else:
            self._latest = None

    def _work(self, chore: Chore, work: Callable[[Chore], object]) -> None:
        try:
            work(chore)
        except _Stopped:
            pass
        except QueueError as error:
            chore.error = str(error)
        except Exception:
            chore.error = "An unexpected error ended it. The dashboard's log has the details."
            raise
        finally:
            self._after()
            chore.ended_at = time.monotonic()
            self._busy.release()
