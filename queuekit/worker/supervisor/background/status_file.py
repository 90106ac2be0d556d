"""Keeps the status file that `queuekit health` reads."""

import asyncio
import fcntl
import logging
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

import msgspec

from queuekit.liveness import status_files
from queuekit.liveness.status_files import Status

log = logging.getLogger("queuekit")


class StatusFile:
    def __init__(self, describe: Callable[[], Status]) -> None:
        self._describe = describe
        self._open: tuple[Path, FileIO] | None = None
        self._size = 0
        self._has_logged_error = False

    async def run(self) -> None:
        try:
            while True:
                self.refresh()
                await asyncio.sleep(1)
        finally:
            self._remove()

    def refresh(self) -> None:
        # The data is padded to the last size, so that one write replaces all of the old content.
        data = msgspec.json.encode(self._describe()).ljust(self._size)
        self._size = len(data)
        try:
            if self._open and os.fstat(descriptor := self._open[1].fileno()).st_nlink:
                os.pwrite(descriptor, data, 0)
            else:
                self._create(data)
        except OSError as error:
            self._remove()  # A stale file would make the worker look frozen.
            if not self._has_logged_error:
                self._has_logged_error = True
                log.info("No status file, so `queuekit health` must ask the store: %s.", error)

    def _create(self, data: bytes) -> None:
        """Create the file and keep it locked, which shows readers that this process is alive.

        The files that dead workers have left are deleted.
        """
        self._remove()
        status_files.location().mkdir(0o700, exist_ok=True)
        path = status_files.folder() / f"{os.getpid()}-{secrets.token_hex(4)}.json"
        draft = path.with_suffix(".new")
        self._open = draft, (file := FileIO(draft, "x"))
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(data)
        self._open = draft.rename(path), file
        for other, alive in status_files.read_statuses():
            if not alive:
                other.unlink(missing_ok=True)

    def _remove(self) -> None:
        if self._open:
            (path, file), self._open = self._open, None
            with suppress(OSError), file:
                path.unlink()
