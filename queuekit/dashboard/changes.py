"""Runs a change to many jobs in the background, so that it can outlast its request."""

import logging
import threading
import time
from collections.abc import Callable

from queuekit.errors import OutcomeUnknown, QueueError

log = logging.getLogger("queuekit")

_REQUEST_WAITS = 1.5
"""Seconds for which the request waits for the change to end."""
_SHOWN_FOR = 60
"""Seconds for which the pages go on showing a change that has ended well."""


class _Stopped(Exception):
    pass


class BulkChange:
    def __init__(self, verb: str, target: str, total: int | None, *, can_stop: bool = True) -> None:
        """`target` names what it changes, for the messages."""
        self.verb, self.target, self.total, self.can_stop = verb, target, total, can_stop
        self.changed = 0
        self.error = ""
        self.is_unsure = False
        """Whether its last write may have been made, although it has not been counted."""
        self.should_stop = self.was_stopped = False
        self.ended_at: float | None = None

    def report(self, changed: int) -> None:
        self.changed = changed
        if self.should_stop:
            raise _Stopped


Work = Callable[[Callable[[int], None]], int]
"""It is given `BulkChange.report`, and returns how many it has changed."""


class BulkChanges:
    """Runs one at a time. Each can be cut off at any point, and run again."""

    def __init__(self, after: Callable[[], object]) -> None:
        self._after = after
        self._busy = threading.Lock()
        self._latest: BulkChange | None = None

    @property
    def current(self) -> BulkChange | None:
        """The change to show on every page. One that has failed stays until it is dismissed."""
        change = self._latest
        if change and change.ended_at and not change.error:
            return change if time.monotonic() - change.ended_at < _SHOWN_FOR else None
        return change

    def start(self, change: BulkChange, work: Work) -> bool:
        """Start a change, and wait a moment for its end. Return False if another is under way."""
        if not self._busy.acquire(blocking=False):
            return False
        self._latest = change
        thread = threading.Thread(target=self._run, args=(change, work), daemon=True)
        thread.start()
        thread.join(_REQUEST_WAITS)
        return True

    def stop(self) -> None:
        if change := self._latest:
            change.should_stop = True

    def dismiss(self) -> None:
        if (change := self._latest) and change.ended_at:
            self._latest = None

    def _run(self, change: BulkChange, work: Work) -> None:
        try:
            change.changed = work(change.report)
        except _Stopped:
            change.was_stopped = True
        except QueueError as error:
            change.error, change.is_unsure = str(error), isinstance(error, OutcomeUnknown)
        except Exception:
            change.error = "An unexpected error ended it. The dashboard's log has the details."
            log.exception("A change to many jobs has failed.")
        finally:
            self._after()
            change.ended_at = time.monotonic()
            self._busy.release()
