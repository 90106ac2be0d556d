"""A runner's end of the socket to its supervisor."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

from queuekit.worker.protocol import Message, ToRunner, Unframer, frame
from queuekit.worker.runner import termination


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._lock = threading.Lock()
        self.messages = self._receive()

    def reopen(self) -> None:
        """Make the socket and lock again, because gevent may have replaced their classes by now."""
        self._socket = socket.socket(fileno=self._socket.detach())
        self._socket.settimeout(None)  # The application may have set a default timeout.
        self._lock = threading.Lock()

    def send(self, message: Message) -> None:
        data = frame(message)
        with self._lock, suppress(OSError):
            self._socket.sendall(data)

    def _receive(self) -> Iterator[ToRunner]:
        unframer = Unframer(ToRunner)
        with suppress(OSError):
            while data := self._socket.recv(1 << 18):
                yield from unframer.feed(data)
        termination.kill_process_group()
