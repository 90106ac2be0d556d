"""The status that a worker shows to other processes on its machine, in a file that it locks.

The lock ends with the process, so an unlocked file belongs to a dead worker.
"""

import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from queuekit.contracts.system import can_run_workers
from queuekit.liveness.heartbeats import Presence


class Status(Struct):
    """Times are on the machine's monotonic clock."""

    id: str
    pid: int
    root: str
    connection: str
    written_at: float
    served_at: float
    """When it last had a runner to give jobs to, or needed none."""
    answered_at: float | None
    """When its store last answered, if it ever has."""
    has_jobs: bool = True
    """Whether the application that it loaded defines any."""


def folder() -> Path:
    """Return the folder of the files, or raise `OSError` unless it exists and is private."""
    path = location()
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{path} is not a private folder of this user")
    return path


def location() -> Path:
    return Path(tempfile.gettempdir(), f"queuekit-{os.geteuid()}")


def read_statuses() -> Iterator[tuple[Path, Status | None]]:
    """Yield each file's path and status. The status is None if its worker is dead."""
    if not can_run_workers():
        return
    with suppress(OSError):
        for path in sorted(folder().glob("*.json")):
            with suppress(OSError, msgspec.DecodeError):
                yield path, _read(path)


def _read(path: Path) -> Status | None:
    import fcntl  # Windows has none, and imports this module too.

    with path.open("rb", buffering=0) as file:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return None
        before = None
        # The worker may be writing, so read until two reads agree.
        while before != (before := os.pread(file.fileno(), 1 << 16, 0)):
            pass
    return msgspec.json.decode(before, type=Status)


def this_machine() -> str:
    host = socket.gethostname()
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{host} {boot} {os.readlink('/proc/self/ns/pid')}"
    return host


def is_running(worker: Presence) -> bool | None:
    """Whether another worker's process exists, or None if that cannot be told from here."""
    if worker.machine != this_machine():
        return None
    import psutil

    try:
        process = psutil.Process(worker.pid)
        if worker.pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
            return False
        # A later start means that the pid was used again, or only that the clock was set.
        return process.create_time() <= worker.started_at + 2 or None
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
