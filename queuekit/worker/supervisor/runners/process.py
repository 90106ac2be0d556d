"""A runner's process, and the supervisor's end of the socket to it."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import count

from queuekit.worker.board import Board
from queuekit.worker.options import Options
from queuekit.worker.protocol import Message, Start, ToSupervisor, Unframer, frame

_started = count()


class Process:
    def __init__(self, options: Options, receive: Callable[[ToSupervisor], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._receive = receive
        self._unframer = Unframer(ToSupervisor)
        self._unsent = bytearray()
        self._socket, its_socket = socket.socketpair()
        self._liveness_socket, its_liveness = socket.socketpair()
        memory = _shared_file()
        with its_socket, its_liveness, open(memory, "rb"):
            self.board = Board(memory, options.concurrency)
            inherited = its_socket.fileno(), its_liveness.fileno(), memory
            # A fresh interpreter loads the current code. It has a session of its own, so it does
            # not get the terminal's Ctrl-C, and can be killed together with what its handlers
            # started.
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "queuekit.worker.runner", *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                pass_fds=inherited,
                start_new_session=True,
            )
        self.pid = self._popen.pid
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self._loop.add_reader(self._socket, self._read)
        self.send(Start(options, is_first=not next(_started)))

    def send(self, message: Message) -> None:
        blocked = bool(self._unsent)
        self._unsent += frame(message)
        if not blocked:
            self._write()
            if self._unsent:
                self._loop.add_writer(self._socket, self._resume_writing)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def ending(self) -> str | None:
        """How the process ended, if it has."""
        code = self._popen.poll()
        if code is None:
            return None
        if code >= 0:
            return f"exited with code {code}"
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}"

    def close(self) -> None:
        """Handle the last messages of the ended process, and close its sockets."""
        while self._read():
            pass
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()
        self._liveness_socket.close()
        del self._receive  # This reference cycle would keep the board and its descriptor open.

    def _write(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # The runner has died. Its board shows which jobs it never started.
            self._unsent.clear()

    def _resume_writing(self) -> None:
        self._write()
        if not self._unsent:
            self._loop.remove_writer(self._socket)

    def _read(self) -> bool:
        """Handle the messages that have arrived, and return whether there was any data."""
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._socket)
        for message in self._unframer.feed(data):
            self._receive(message)
        return bool(data)


def reap_orphans(runners: Collection[int]) -> None:
    """Reap ended child processes that are not runners.

    As PID 1 of a container, the supervisor inherits every process whose parent has ended.
    """
    if sys.platform != "linux":
        return
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid in runners:  # Its own SIGCHLD is on its way, and leads here again.
                return
            os.waitpid(ended.si_pid, 0)


def _shared_file() -> int:
    """Return the descriptor of a new file for the board.

    A file in memory is preferred, because a container may have no folder to write in.
    """
    if hasattr(os, "memfd_create"):  # macOS lacks it, and so do conda's builds of Python.
        return os.memfd_create("queuekit-board")
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile(dir=in_memory) as file:
        return os.dup(file.fileno())
