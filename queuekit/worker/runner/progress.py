"""Passes handlers' progress on, at most ten times a second however often they report."""

import threading
import time

from queuekit.contracts import Reserved
from queuekit.worker.protocol import Progressed
from queuekit.worker.runner.channel import Channel

_GAP = 0.1


class Progress:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._latest: dict[str, Progressed] = {}
        self._reported = threading.Event()
        threading.Thread(target=self._send, name="queuekit-progress", daemon=True).start()

    def __call__(self, job: Reserved, done: float, total: float | None) -> None:
        self._latest[job.id] = Progressed(job.id, float(done), total and float(total))
        if not self._reported.is_set():
            self._reported.set()

    def _send(self) -> None:
        while self._reported.wait():
            self._reported.clear()
            for id in list(self._latest):
                self._channel.send(self._latest.pop(id))
            time.sleep(_GAP)
