"""Makes a runner die with its supervisor, and ignore SIGTERM and SIGINT. The supervisor handles
those signals, and stops its runners when their jobs have finished.
"""

import fcntl
import os
import signal
import sys
from _thread import get_ident

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_masks: dict[int, set[int | signal.Signals]] = {}
"""By thread, the signals that were blocked before it began to fork."""


def tie_to_supervisor(pipe: int) -> None:
    """Set this up. `pipe` is a socket whose other end only the supervisor holds."""
    os.set_inheritable(pipe, False)
    if sys.platform == "linux":
        # When the pipe's other end closes, the kernel kills this group, whoever holds the GIL.
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    leave_signals_to_supervisor()
    os.register_at_fork(
        before=_block, after_in_parent=_unblock, after_in_child=_restore_default_signals
    )


def leave_signals_to_supervisor() -> None:
    for number in _STOP_SIGNALS:
        # Unlike this handler, SIG_IGN would be inherited by programs that a job starts.
        signal.signal(number, lambda *_: None)


def _block() -> None:
    """Block the signals during a fork, so a child cannot ignore one before it resets them."""
    _masks[get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _masks.pop(get_ident(), ()))


def _restore_default_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    _unblock()


def kill_process_group() -> None:
    os.killpg(0, signal.SIGKILL)
