"""Reports a runner that takes long to become ready."""

import logging
from time import monotonic

log = logging.getLogger("queuekit")

_FIRST_REPORT = 10.0


class StartUp:
    def __init__(self, pid: int) -> None:
        self.stack = ""
        """The stack that the runner last sent."""
        self._pid = pid
        self._began = monotonic()
        self._report_after = _FIRST_REPORT

    def report_if_slow(self, now: float) -> None:
        """Log where a slow runner is, at doubling intervals.

        It is not killed, because an application may take minutes to load a model.
        """
        if now - self._began < self._report_after:
            return
        stack, self.stack = self.stack.rstrip(), ""
        where = f"It is here:\n{stack}" if stack else "It is stopped, or C code holds its GIL."
        log.warning("Runner %d is not ready after %d s. %s", self._pid, self._report_after, where)
        self._report_after *= 2
