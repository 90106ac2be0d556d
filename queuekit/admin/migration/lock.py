"""Lets one migration at a time convert a store, since a deploy may start several."""

import logging
import os
import socket
import time
from contextlib import suppress
from typing import Self

import msgspec

from queuekit.contracts import Records, Write
from queuekit.errors import QueueError
from queuekit.ids import new_id
from queuekit.liveness.heartbeats import Presence
from queuekit.liveness.status_files import is_running, this_machine

log = logging.getLogger("queuekit")

KIND, _KEY = "migration", "lock"
_SECONDS = 60.0
"""For so long a migration that was killed on another machine holds up the next one."""


class Lock:
    def __init__(self, store: Records) -> None:
        self._store = store
        host, machine = socket.gethostname(), this_machine()
        holder = Presence(new_id(), host, os.getpid(), time.time(), 0, 0, [], machine=machine)
        self._value = msgspec.json.encode(holder)
        self._renewed_at = 0.0

    def __enter__(self) -> Self:
        has_said = False
        while True:
            record = self._store.read_records(KIND, [_KEY]).get(_KEY)
            holder = msgspec.json.decode(record.value, type=Presence) if record else None
            if not holder or is_running(holder) is False:
                if self._write(_SECONDS, record.value if record else None):
                    return self
            elif not has_said:
                has_said = True
                log.warning("Waiting for the migration that %s:%d runs.", holder.host, holder.pid)
            time.sleep(0.2)

    def __exit__(self, *_: object) -> None:
        with suppress(QueueError):
            self._write(0, self._value)

    def renew(self) -> None:
        is_due = time.monotonic() - self._renewed_at > _SECONDS / 10
        if is_due and not self._write(_SECONDS, self._value):
            raise QueueError("This migration stalled, and lost its lock. Run it again.")

    def _write(self, seconds: float, expect: bytes | None) -> bool:
        self._renewed_at = time.monotonic()
        return self._store.write_records([Write(KIND, _KEY, self._value, seconds, expect)])
