"""One file of 32-byte entries, to which every process of a run appends what it has seen."""

import asyncio
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import blake2b
from pathlib import Path
from time import monotonic
from typing import NamedTuple
from zlib import crc32

from queuekit.jobs.current_job import current_job
from queuekit.jobs.running import running

FILE, HOLD, STOP = "ledger.bin", "producers.hold", "producers.stop"

ACCEPTED, DOUBTED, STARTED, FINISHED, RAISED, ACKNOWLEDGED, GRANTED, NOTED = range(8)

# The size divides a page, so a write that a kill cuts short still ends between entries.
LAYOUT = struct.Struct("<BBHIIIQd")


class Entry(NamedTuple):
    kind: int
    attempt: int = 0
    thread: int = 0
    pid: int = 0
    worker: int = 0
    """The pid of the supervisor."""
    value: int = 0
    """The lease's token, or 0 for a job that was deleted while idle. For DOUBTED, the milliseconds
    of the call; for NOTED, the topic."""
    job: int = 0
    """The job's `key`; for GRANTED, the milliseconds of the call; for NOTED, the number."""
    time: float = 0.0


def key(id: str) -> int:
    return int.from_bytes(blake2b(id.encode(), digest_size=8).digest())


def short(text: str) -> int:
    return crc32(text.encode())


def read(path: Path) -> Iterator[tuple]:
    """Plain tuples with the fields of `Entry`, which is too slow to build for millions."""
    with path.open("rb") as file:
        while data := file.read(LAYOUT.size << 16):
            yield from LAYOUT.iter_unpack(data)


@cache
def _file() -> tuple[int, int, int]:
    descriptor = os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND)
    return descriptor, os.getpid(), int(os.environ.get("CHAOS_WORKER", 0))


def write(kind: int, entries: Iterable[tuple[int, int]], attempt: int = 0) -> None:
    """Appends an entry for each pair of `value` and `job`."""
    descriptor, pid, worker = _file()
    head, now = (kind, min(attempt, 255), threading.get_native_id() & 0xFFFF), monotonic()
    os.write(descriptor, b"".join([LAYOUT.pack(*head, pid, worker, *e, now) for e in entries]))


@contextmanager
def run() -> Iterator[None]:
    """Goes around the body of every handler."""
    job, attempt = running.get().job, current_job().attempt
    entry = [(short(job.token), key(job.id))]
    write(STARTED, entry, attempt)
    try:
        yield
    except asyncio.CancelledError:
        raise  # The worker stopped it, so it is unfinished, as after a kill.
    except Exception:
        write(RAISED, entry, attempt)
        raise
    write(FINISHED, entry, attempt)


def note(topic: str, number: int) -> None:
    """Records something for a workload's own `check`."""
    write(NOTED, [(short(topic), number)])


class Counts:
    """Counts the entries of each kind while the file grows."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._counts = [0] * (NOTED + 1)

    def __getitem__(self, kind: int) -> int:
        with self._path.open("rb") as file:
            file.seek(sum(self._counts) * LAYOUT.size)
            kinds = file.read()[:: LAYOUT.size]
        self._counts = [count + kinds.count(n) for n, count in enumerate(self._counts)]
        return self._counts[kind]
