"""Undoes what a job has changed in its process, so that every job starts from the same state.

Asking the system for all of that after each job would cost more than a short job does. So the
functions that make such changes are wrapped, and each notes how to undo what it is about to do.
"""

import functools
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import current_thread, main_thread
from typing import Any

from queuekit.jobs.running import running
from queuekit.worker.runner.changes import WATCHED, Change
from queuekit.worker.runner.imports import is_importing

log = logging.getLogger("queuekit")

_TIME_TO_CLOSE_A_FILE = 20e-6
"""A run shorter than this many seconds cannot have closed a file or a loop, so it is not checked.
"""


class ProcessState:
    def __init__(self) -> None:
        """Create this before the application loads, so `from os import chdir` gets the wrapper."""
        self._undo: dict[str, tuple[str, Callable[[], object]]] = {}
        """By what has changed, the name of the job that changed it and a function to undo it."""
        self._stdout, self._stderr = sys.stdout, sys.stderr
        self._began_open = True
        self._event_loop: Any = None
        self._reported: set[tuple[str, str]] = set()
        for module, name, describe in WATCHED:
            self._watch(module, name, describe)

    def note_start(self) -> None:
        """Note the streams and the event loop that the application has set up, to restore later."""
        self._stdout, self._stderr = sys.stdout, sys.stderr
        self._began_open = self._streams_are_open()
        self._event_loop = getattr(_event_loop_setting(), "_loop", None)

    def may_have_changed(self, took: float) -> bool:
        """Whether `restore` is needed after a job.

        This runs after every job, so it must be quick.
        """
        if took > _TIME_TO_CLOSE_A_FILE or self._undo:
            return True
        out, err = sys.stdout, sys.stderr
        try:
            return out is not self._stdout or err is not self._stderr or out.closed or err.closed
        except (AttributeError, ValueError):
            return True

    def restore(self, is_alone: Callable[[], bool]) -> str:
        """Undo the changes.

        Return the reason if the runner must be replaced, or else "". A change may belong to any job
        that is running, so only the last of them undoes it.
        """
        self._restore_event_loop()
        _reopen_input()
        replaced = sys.stdout is not self._stdout or sys.stderr is not self._stderr
        if (self._undo or replaced) and is_alone() and (problem := self._restore()):
            return problem
        # Logging handlers and libraries hold on to a stream, so only a new runner mends one.
        if self._began_open and not self._streams_are_open():
            return "a job closed standard output or standard error"
        return ""

    def _streams_are_open(self) -> bool:
        try:
            if getattr(self._stdout, "closed", False) or getattr(self._stderr, "closed", False):
                return False
            # A file that Python has opened since, under the same number, is not inheritable.
            return os.get_inheritable(1) and os.get_inheritable(2)
        except (OSError, ValueError):  # A descriptor is closed, or a stream was detached.
            return False

    def _restore_event_loop(self) -> None:
        """`asyncio.run` leaves its thread without a loop, and `get_event_loop` then raises."""
        setting = _event_loop_setting()
        if not getattr(setting, "_set_called", False) or current_thread() is not main_thread():
            return
        if setting._loop is None or setting._loop.is_closed():
            usable = self._event_loop is not None and not self._event_loop.is_closed()
            setting._loop, setting._set_called = self._event_loop if usable else None, usable

    def _restore(self) -> str:
        if not _rewraps(sys.stdout, self._stdout):
            sys.stdout = self._stdout
        if not _rewraps(sys.stderr, self._stderr):
            sys.stderr = self._stderr
        self._stdout, self._stderr = sys.stdout, sys.stderr
        try:
            for what, (job, put_back) in reversed(self._undo.copy().items()):
                if put_back():
                    self._report(job, what)
        except (OSError, TypeError, ValueError) as error:
            return f"{job} changed {what}, which cannot be put back: {error}"
        finally:
            self._undo.clear()  # Putting a thing back has been noted as a change too.
        return ""

    def _report(self, job: str, what: str) -> None:
        if (job, what) not in self._reported and len(self._reported) < 1000:
            self._reported.add((job, what))
            log.warning(
                "%s left %s changed, and the runner has put it back. To change it for all jobs, "
                "do so at import or in a process_start hook.",
                *(job, what),
            )

    def _watch(self, module: Any, name: str, describe: Callable[..., Change | None]) -> None:
        original = getattr(module, name)

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if run := running.get(None):
                with suppress(Exception):  # The call itself will say what is wrong with it.
                    # A module stays imported, so what it sets up as it loads must stay too.
                    if (change := describe(*args)) and not is_importing(sys._getframe(1)):
                        self._undo.setdefault(change[0], (run.job.name, change[1]))
            return original(*args, **kwargs)

        watched.__module__ = module.__name__  # It must pickle, as a process pool's initializer.
        setattr(module, name, watched)


def _reopen_input() -> None:
    """Reopen standard input if `exit()` has closed it, since even `isatty()` would then raise."""
    try:
        if sys.stdin.closed:
            sys.stdin = open(os.devnull)  # noqa: SIM115
    except (AttributeError, OSError, ValueError):
        pass


def _event_loop_setting() -> Any:
    """Where asyncio keeps this thread's loop. No public call reads it without making a loop."""
    policy = getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)
    return getattr(policy, "_local", None)


def _rewraps(new: Any, old: Any) -> bool:
    """Whether `new` is another text layer over the file of `old`.

    Such a layer must be kept, because dropping it would close the file. After `detach`, the old
    layer has no buffer any more.
    """
    with suppress(AttributeError, ValueError):
        return new.buffer is old.buffer or (old.buffer is None and new.fileno() in (1, 2))
    return False
