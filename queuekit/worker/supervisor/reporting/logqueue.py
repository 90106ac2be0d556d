"""Writes the supervisor's log from a thread, so that a full pipe never delays a renewal."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from queuekit.worker import logs
from queuekit.worker.options import Options

_MOST_WAITING = 10_000


class _Enqueue(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: SimpleQueue[logging.LogRecord | None] = SimpleQueue()

    def emit(self, record: logging.LogRecord) -> None:
        if self.records.qsize() < _MOST_WAITING:
            self.records.put(record)


@contextmanager
def logging_in_background(options: Options) -> Iterator[None]:
    queue, stream = _Enqueue(), logs.handler(options)
    logging.basicConfig(handlers=[queue], force=True)
    logging.getLogger("queuekit").setLevel(logs.level(options))

    def write() -> None:
        while record := queue.records.get():
            stream.emit(record)

    thread = threading.Thread(target=write, name="queuekit-log", daemon=True)
    thread.start()
    try:
        yield
    finally:
        queue.records.put(None)
        thread.join(5)
