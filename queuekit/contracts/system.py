"""What kind of process this is, and what differs on Windows, where all but a worker must run."""

import os
import select
import sys
from collections.abc import Callable

is_runner = False
"""Whether this is one of a worker's runners. A fleet has many, so they keep no idle connection."""


def can_run_workers() -> bool:
    """A worker needs POSIX's process groups, signals and file locks."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        return False
    needed = ("fork", "register_at_fork", "killpg", "geteuid")
    return sys.platform != "win32" and all(hasattr(os, name) for name in needed)


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`. A system without it cannot fork, so the hooks are never needed."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def readiness(descriptor: int) -> Callable[[float], object]:
    """A function that waits up to so many milliseconds, and is true if the socket can be read.

    `select` is used only where there is no `poll`, because it refuses descriptors above 1023.
    """
    if not hasattr(select, "poll"):
        return lambda milliseconds: select.select([descriptor], [], [], milliseconds / 1000)[0]
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return poll.poll
