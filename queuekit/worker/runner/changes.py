"""The functions by which a job can change its whole process, and how to undo each."""

import locale
import logging
import logging.config
import os
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

Change = tuple[str, Callable[[], object]]
"""A name for what is about to change, and a function that undoes the change.

The function returns whether there was anything to undo.
"""


def _setting(what: str, read: Callable[[], Any], write: Callable[[Any], object]) -> Change:
    before = read()

    def put_back() -> bool:
        with suppress(OSError):  # The working directory may have been deleted.
            if read() == before:
                return False
        write(before)
        return True

    return what, put_back


def _directory(*_: object) -> Change:
    return _setting("the working directory", os.getcwd, os.chdir)


def _variable(key: str | bytes, *_: object) -> Change:
    name = os.fsdecode(key)

    def write(value: str | None) -> None:
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
        if name == "TZ":
            time.tzset()

    return _setting(f"the environment variable {name}", partial(os.environ.get, name), write)


def _signal_handler(number: int, *_: object) -> Change | None:
    if number == signal.SIGURG:  # The runner's own, for soft timeouts.
        return None
    what = f"the handler of {signal.Signals(number).name}"
    return _setting(what, partial(signal.getsignal, number), partial(signal.signal, number))


def _alarm(*_: object) -> Change:
    """Cancel an alarm that the job leaves pending, because it would go off in a later job."""
    return "the alarm clock", lambda: signal.setitimer(signal.ITIMER_REAL, 0)[0]


def _umask(*_: object, change: Callable[[int], int] = os.umask) -> Change:
    def read() -> int:
        change(mask := change(0o077))
        return mask

    return _setting("the umask", read, change)


def _socket_timeout(*_: object) -> Change:
    return _setting(
        "the default socket timeout", socket.getdefaulttimeout, socket.setdefaulttimeout
    )


def _recursion_limit(*_: object) -> Change:
    return _setting("the recursion limit", sys.getrecursionlimit, sys.setrecursionlimit)


def _disabled_logging(*_: object) -> Change:
    return _setting("logging.disable", lambda: logging.root.manager.disable, logging.disable)


def _logging_setup(*_: object) -> Change:
    """Restore the loggers, since a new set-up drops the application's handlers and loggers."""
    known = [logging.root, *logging.root.manager.loggerDict.values()]
    loggers = [each for each in known if isinstance(each, logging.Logger)]

    def read() -> list[Any]:
        return [(each.handlers[:], each.disabled, each.propagate, each.level) for each in loggers]

    def write(states: list[Any]) -> None:
        for each, state in zip(loggers, states, strict=True):
            each.handlers, each.disabled, each.propagate, level = state
            if each.level != level:
                each.setLevel(level)

    return _setting("the logging configuration", read, write)


def _warnings_as_errors(action: str, *_: object) -> Change | None:
    """Remove only the filters that turn warnings into errors.

    Other filters fail no job, and libraries add them all the time.
    """
    if action != "error":
        return None
    before = list(warnings.filters)

    def put_back() -> bool:
        filters: Any = warnings.filters
        added = [each for each in filters if each[0] == "error" and each not in before]
        filters[:] = [each for each in filters if each not in added]
        return bool(added)

    return "the warning filters", put_back


def _locale(
    category: int, name: object = None, *, change: Callable[..., str] = locale.setlocale
) -> Change | None:
    if name is None:  # The call only reads.
        return None
    return _setting("the locale", partial(change, locale.LC_ALL), partial(change, locale.LC_ALL))


WATCHED: tuple[tuple[Any, str, Callable[..., Change | None]], ...] = (
    (os, "chdir", _directory),
    (os, "fchdir", _directory),
    (os, "putenv", _variable),  # `os.environ` calls these two before it changes its own copy.
    (os, "unsetenv", _variable),
    (os, "umask", _umask),
    (signal, "signal", _signal_handler),
    (signal, "alarm", _alarm),
    (signal, "setitimer", _alarm),
    (socket, "setdefaulttimeout", _socket_timeout),
    (sys, "setrecursionlimit", _recursion_limit),
    (logging, "disable", _disabled_logging),
    (logging, "basicConfig", _logging_setup),
    (logging.config, "dictConfig", _logging_setup),
    (logging.config, "fileConfig", _logging_setup),
    (warnings, "simplefilter", _warnings_as_errors),
    (warnings, "filterwarnings", _warnings_as_errors),
    (locale, "setlocale", _locale),
)
"""Each entry is a module, one of its functions, and what prepares to undo a call of it."""
