"""Sends NOTIFY after the commit, because inside it, it would serialise every transaction."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import bindparam, func, select

from queuekit.errors import QueueError
from queuekit_sql.database import Database
from queuekit_sql.session import Session

_GAP = 0.01
_MOST_NAMED = 40


class Notifier:
    """The first goes out at once. Those that follow closely are sent together, by a thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        notify = func.pg_notify(bindparam("channel"), bindparam("queues"))
        self._statement = database.dialect.compile(select(notify), prepared=True)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._sending = threading.Lock()
        self._queues: set[str] = set()
        self._gathering = False
        self._sent_at = 0.0

    def notify(self, queues: Iterable[str]) -> None:
        """The empty name stands for a change that only a survey can tell."""
        if self._pid != os.getpid():
            self._start_afresh()
        with self._lock:
            self._queues.update(queues)
            if self._gathering or not self._queues:
                return
            if time.monotonic() - self._sent_at < _GAP:
                with suppress(RuntimeError):  # no thread starts once the interpreter is exiting
                    threading.Thread(target=self._gather, daemon=False).start()
                    self._gathering = True
                    return
        self.flush()

    def flush(self) -> None:
        """Once this returns, no earlier notification still needs a connection."""
        if self._pid != os.getpid():
            self._start_afresh()
        with self._sending:
            with self._lock:
                queues, self._queues = self._queues, set()
            if queues:
                self._sent_at = time.monotonic()
                names = " ".join(queues) if len(queues) <= _MOST_NAMED and "" not in queues else ""
                params = {"channel": self._database.dialect.prefix, "queues": names}
                with suppress(QueueError):  # the jobs are stored, and workers also poll
                    self._database.run(Session.count, self._statement, params)

    def _gather(self) -> None:
        """The interpreter waits for this thread, so it ends when the main one has."""
        going_on = True
        while going_on:
            time.sleep(_GAP)
            with self._lock:
                going_on = bool(self._queues) and threading.main_thread().is_alive()
                self._gathering = going_on
            self.flush()
