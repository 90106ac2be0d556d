"""The errors that queuekit raises, and the two that a handler raises to steer its job."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any


class QueueError(Exception):
    """The base of every queuekit error.

    When a dispatch fails, `stored` has the ids of the jobs that are known to be stored, `unsent`
    the ids of the others, and `resend()` pushes those under the same ids.
    """

    stored: Sequence[str] = ()
    unsent: Sequence[str] = ()
    _resend: Callable[[], Any] | None = None

    def resend(self) -> Any:
        """Finish the failed dispatch, and return what it would have returned."""
        if self._resend is None:
            raise QueueError("This error did not interrupt a dispatch: there is nothing to resend.")
        return self._resend()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {"stored": self.stored, "unsent": self.unsent}


class ConfigError(QueueError):
    """A setting, or the store's own set-up, is wrong."""


class InvalidJob(QueueError):
    """A job's definition, options or arguments are wrong."""


class ConnectionFailed(QueueError):
    """The store could not be reached or refused the call, which changed nothing."""


class OutcomeUnknown(QueueError):
    """The call was sent and no reply came, so it may or may not have taken effect."""


class BackendFull(QueueError):
    """The store has no room for more jobs."""


class WriteRefused(QueueError):
    """The store will never take this data, such as a job that is too large for it.

    Unlike an outage, trying again does not help, and the store still takes other data.
    """


class JobFailed(QueueError):
    """The job whose result was asked for has failed, or was cancelled."""


class Release(Exception):
    """Raise in a handler to put its job back, without counting a failure."""

    def __init__(self, delay: float | timedelta = 0) -> None:
        super().__init__(delay)
        self.delay = delay


class Fail(Exception):
    """Raise in a handler to fail its job now, whatever attempts it has left."""

    def __init__(self, reason: str = "failed by its handler") -> None:
        super().__init__(reason)
        self.reason = reason


class WaitTimeout(TimeoutError):
    """The event for which a durable job has waited did not come in time."""


class Misuse(Fail, InvalidJob):
    """A durable job has broken a rule. No retry can help, so the job fails at once."""


class Unwind(BaseException):
    """Stops a handler that is to wait, or that has nothing left to do. It is not an error.

    It passes through `except Exception`. Catching it changes nothing about what the job does next.
    """


def without_password(text: str) -> str:
    """Mask the password in a URL, even a malformed one."""
    text = re.sub(r"^((?:[\w+]*:?//?)?[^:/]*:)(?!//).*@", r"\1***@", text, flags=re.DOTALL)
    text = re.sub(r"(://[^:/@]*:).*@", r"\1***@", text, flags=re.DOTALL)
    return re.sub(r"(?i)((?:pass(?:word|wd)?|pwd|token)\s*=\s*)[^&\s]*", r"\1***", text)


def suggestion(typed: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    from difflib import get_close_matches

    return "".join(
        f" Did you mean {name}?" for name in get_close_matches(typed, list(known), 1, likeness)
    )


def typo_hint(name: str, known: Iterable[str]) -> str:
    """Return a suggestion if the name looks like a typo of a known one, or else "". Names that
    differ only in a number, such as `shard1` and `shard2`, are not typos.
    """
    from difflib import get_close_matches

    others = {each.lower(): each for each in known if _unnumbered(each) != _unnumbered(name)}
    nearest = get_close_matches(name.lower(), others, 1, 0.75)
    return "".join(f" Did you mean {others[key]}?" for key in nearest)


def _unnumbered(name: str) -> str:
    return re.sub(r"[_.:-]?\d+", "", name)


class SoftTimeout(BaseException):
    """Raised inside a handler that has run past its `soft_timeout`, so that it can clean up.

    Like `KeyboardInterrupt`, it passes through `except Exception`, so a loop that skips bad items
    does not swallow it, and database drivers drop the connection that it has interrupted.
    """
