"""Makes a runner end with its supervisor, and by nobody else's polite signal."""

import fcntl
import os
import signal
import sys

_POLITE = (signal.SIGTERM, signal.SIGINT)


def tie_to_supervisor(pipe: int) -> None:
    os.set_inheritable(pipe, False)
    if sys.platform == "linux":
        # When the pipe's other end closes, the kernel kills this group, whoever holds the GIL.
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    leave_signals_to_supervisor()
    os.register_at_fork(after_in_child=_heed_signals)


def leave_signals_to_supervisor() -> None:
    for number in _POLITE:
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to a handler's programs


def _heed_signals() -> None:
    for number in _POLITE:
        signal.signal(number, signal.SIG_DFL)


def die() -> None:
    os.killpg(0, signal.SIGKILL)
